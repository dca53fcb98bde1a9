// SPDX-License-Identifier: Apache-2.0
// Operators that call kernels between PyTorch's own, pointed at the emulated kernels.
#include "flbench/gpu_kernel.cuh"
#include "ops_optimized/cross_entropy/linear_cross_entropy.h"
#include "ops_spec/experts/stages.h"

[[maybe_unused]] static const bool IS_REGISTERED =
    flbench::linear_cross_entropy::add_variant(FLBENCH_EMULATED("optimized")) &&
    flbench::spec::add_expert_layer(FLBENCH_EMULATED("optimized"), "optimized");
