// SPDX-License-Identifier: Apache-2.0
// GELU on a GPU. The bound is memory bandwidth, once erf is cheap enough (gelu_math.h). Against the
// baseline, each thread moves 16 bytes per access, so that enough bytes are in flight.
#include "ops_optimized/common/gpu/elementwise.cuh"
#include "ops_optimized/gelu/gelu_math.h"

namespace flbench::gelu {
namespace {

KernelResult forward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? gpu::elementwise<Tanh>(call) : gpu::elementwise<Erf>(call);
}

KernelResult backward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? gpu::elementwise<TanhBackward>(call)
                                      : gpu::elementwise<ErfBackward>(call);
}

FLBENCH_KERNEL("gelu", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("gelu_backward", FLBENCH_GPU_PLATFORM, "optimized", backward);

}  // namespace
}  // namespace flbench::gelu
