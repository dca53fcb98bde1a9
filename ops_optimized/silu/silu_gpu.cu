// SPDX-License-Identifier: Apache-2.0
// SiLU on a GPU. The bound is memory bandwidth. Against the baseline, each thread moves 16 bytes
// per access, and the sigmoid is two special-function instructions.
#include "ops_optimized/common/gpu/elementwise.cuh"
#include "ops_optimized/silu/silu_math.h"

namespace flbench::silu {
namespace {

FLBENCH_KERNEL("silu", FLBENCH_GPU_PLATFORM, "optimized", gpu::elementwise<Forward>);
FLBENCH_KERNEL("silu_backward", FLBENCH_GPU_PLATFORM, "optimized", gpu::elementwise<Backward>);

}  // namespace
}  // namespace flbench::silu
