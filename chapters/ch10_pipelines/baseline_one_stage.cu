// SPDX-License-Identifier: Apache-2.0
// One stage. The next TMA load cannot start until wgmma has finished with the stage, and wgmma
// cannot go on until the load has landed, so the two times add up.
#include "chapters/ch10_pipelines/pipelined_gemm.cuh"

namespace flbench::chapters::pipelines {

static const bool IS_ADDED = add_technique<PipelinedGemm<1>>({"product", "cuda", "baseline"});

}  // namespace flbench::chapters::pipelines
