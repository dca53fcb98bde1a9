// SPDX-License-Identifier: Apache-2.0
// GELU on a CPU. The bound is arithmetic for 16-bit types and memory for f32. Against the baseline:
// vectors in place of scalars, polynomials sized to the output type in place of the library's erf
// (gelu_math.h), prefetching, and stores that bypass the cache when the operands overflow it.
#include "ops_optimized/common/cpu/elementwise.h"
#include "ops_optimized/gelu/gelu_math.h"

namespace flbench::gelu {
namespace {

KernelResult forward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? cpu::elementwise<Tanh>(call) : cpu::elementwise<Erf>(call);
}

KernelResult backward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? cpu::elementwise<TanhBackward>(call)
                                      : cpu::elementwise<ErfBackward>(call);
}

FLBENCH_CPU_KERNEL("gelu", forward);
FLBENCH_CPU_KERNEL("gelu_backward", backward);

}  // namespace
}  // namespace flbench::gelu
