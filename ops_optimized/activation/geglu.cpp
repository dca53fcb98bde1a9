// SPDX-License-Identifier: Apache-2.0
// GeGLU, fused, so that the activation never reaches memory. Its bounds are gelu's. Against the
// baseline, it has gelu's vectorized accesses and its polynomials in place of erf.
#include "ops_optimized/activation/gated.h"
#include "ops_optimized/activation/gelu_math.h"
#include "ops_optimized/common/elementwise.h"

namespace flbench::gelu {
namespace {

template <class Math>
using GatedErf = Gated<Erf<Math>>;
template <class Math>
using GatedErfBackward = GatedGradients<Erf<Math>, ErfBackward<Math>>;
template <class Math>
using GatedTanh = Gated<Tanh<Math>>;
template <class Math>
using GatedTanhBackward = GatedGradients<Tanh<Math>, TanhBackward<Math>>;

KernelResult forward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? elementwise<GatedTanh>(call) : elementwise<GatedErf>(call);
}

KernelResult backward(const KernelCall& call) {
  return call.scalars[0].integer != 0 ? elementwise<GatedTanhBackward>(call)
                                      : elementwise<GatedErfBackward>(call);
}

FLBENCH_OPTIMIZED("geglu", forward);
FLBENCH_OPTIMIZED("geglu_backward", backward);

}  // namespace
}  // namespace flbench::gelu
