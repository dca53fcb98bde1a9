// SPDX-License-Identifier: Apache-2.0
// GELU. A GPU is bound by memory bandwidth once erf is cheap enough (gelu_math.h); a CPU is bound
// by arithmetic for 16-bit types and by memory for f32. Against the baseline: vectorized 16-byte
// accesses on a GPU, so that enough bytes are in flight; SIMD, prefetching and non-temporal stores
// on a CPU; and on both, polynomials sized to the output type in place of the library's erf.
#include "ops_optimized/activation/gelu_math.h"
#include "ops_optimized/common/elementwise.h"

namespace flbench::gelu {
namespace {

KernelResult forward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? elementwise<Tanh>(call) : elementwise<Erf>(call);
}

KernelResult backward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? elementwise<TanhBackward>(call)
                                      : elementwise<ErfBackward>(call);
}

FLBENCH_OPTIMIZED("gelu", forward);
FLBENCH_OPTIMIZED("gelu_backward", backward);

}  // namespace
}  // namespace flbench::gelu
