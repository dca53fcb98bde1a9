// SPDX-License-Identifier: Apache-2.0
// GeGLU on a CPU. The bound is arithmetic for 16-bit types and memory for f32. Against the
// baseline: vectors in place of scalars, gelu's polynomials in place of erf, and prefetching.
#include "ops_optimized/common/cpu/elementwise.h"
#include "ops_optimized/geglu/geglu_math.h"

namespace flbench::gelu {
namespace {

KernelResult forward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? cpu::elementwise<GatedTanh>(call)
                                      : cpu::elementwise<GatedErf>(call);
}

KernelResult backward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? cpu::elementwise<GatedTanhBackward>(call)
                                      : cpu::elementwise<GatedErfBackward>(call);
}

FLBENCH_CPU_KERNEL("geglu", forward);
FLBENCH_CPU_KERNEL("geglu_backward", backward);

}  // namespace
}  // namespace flbench::gelu
