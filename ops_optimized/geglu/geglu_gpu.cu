// SPDX-License-Identifier: Apache-2.0
// GeGLU on a GPU. The bound is memory bandwidth, which the activation never reaches. Against the
// baseline, each thread moves 16 bytes per access, and erf is gelu's cheap one.
#include "ops_optimized/common/gpu/elementwise.cuh"
#include "ops_optimized/geglu/geglu_math.h"

namespace flbench::gelu {
namespace {

KernelResult forward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? gpu::elementwise<GatedTanh>(call)
                                      : gpu::elementwise<GatedErf>(call);
}

KernelResult backward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? gpu::elementwise<GatedTanhBackward>(call)
                                      : gpu::elementwise<GatedErfBackward>(call);
}

FLBENCH_KERNEL("geglu", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("geglu_backward", FLBENCH_GPU_PLATFORM, "optimized", backward);

}  // namespace
}  // namespace flbench::gelu
