// SPDX-License-Identifier: Apache-2.0
// One stage. The next load cannot start until the products have finished with it, and they cannot
// go on until the load has landed, so the times of the two add up.
#include "chapters/ch10_pipelines/staged_product.cuh"

namespace flbench::chapters::pipelines {

static const bool IS_ADDED = add_technique<StagedProduct<1>>({"product", "cuda", "baseline"});

}  // namespace flbench::chapters::pipelines
