// SPDX-License-Identifier: Apache-2.0
// SwiGLU on a GPU. The bound is memory bandwidth. The activation never reaches memory, so three
// tensors move where PyTorch moves five, and in the backward five where it moves nine. Against the
// baseline, each thread moves 16 bytes per access.
#include "ops_optimized/common/gpu/elementwise.cuh"
#include "ops_optimized/swiglu/swiglu_math.h"

namespace flbench::silu {
namespace {

FLBENCH_KERNEL("swiglu", FLBENCH_GPU_PLATFORM, "optimized", gpu::elementwise<GatedForward>);
FLBENCH_KERNEL("swiglu_backward", FLBENCH_GPU_PLATFORM, "optimized",
               gpu::elementwise<GatedBackward>);

}  // namespace
}  // namespace flbench::silu
