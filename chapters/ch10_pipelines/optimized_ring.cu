// SPDX-License-Identifier: Apache-2.0
// Four stages, as many as shared memory holds. TMA runs up to three loads ahead of wgmma, so the
// slower of the two sets the pace.
#include "chapters/ch10_pipelines/pipelined_gemm.cuh"

namespace flbench::chapters::pipelines {

static const bool IS_ADDED = add_technique<PipelinedGemm<4>>({"product", "cuda", "optimized"});

}  // namespace flbench::chapters::pipelines
