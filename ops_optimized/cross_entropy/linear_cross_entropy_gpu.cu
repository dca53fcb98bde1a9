// SPDX-License-Identifier: Apache-2.0
// linear_cross_entropy's own kernels on a GPU, bound by memory bandwidth. Between the GEMMs, a
// slice's logits are read once and overwritten with their gradient.
#include "ops_optimized/common/gpu/rows.cuh"
#include "ops_optimized/cross_entropy/cross_entropy_math.h"
#include "ops_optimized/cross_entropy/scale_math.h"

namespace flbench::linear_cross_entropy {
namespace {

FLBENCH_KERNEL("linear_cross_entropy_backward:rows", FLBENCH_GPU_PLATFORM, "optimized",
               gpu::rows<cross_entropy::LossAndGradient>);
FLBENCH_KERNEL("scale", FLBENCH_GPU_PLATFORM, "optimized", gpu::rows<Scale>);

}  // namespace
}  // namespace flbench::linear_cross_entropy
