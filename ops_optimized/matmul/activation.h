// SPDX-License-Identifier: Apache-2.0
// The activation of a GEMM's epilogue, in either arithmetic: gpu::Math or cpu::Math.
#pragma once

#include "ops_optimized/activation/gelu_math.h"
#include "ops_optimized/activation/swiglu_math.h"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::matmul {

/// Calls `body(op)` with the activation's elementwise operator, if there is one.
template <class Math, class Body>
FLBENCH_INLINE void with_activation(Activation activation, Body body) {
  if (activation == Activation::Gelu) body(gelu::Erf<Math>{});
  if (activation == Activation::GeluTanh) body(gelu::Tanh<Math>{});
  if (activation == Activation::Swiglu) body(silu::GatedForward<Math>{});
}

/// `up` is read by a gated activation alone.
template <class Math, class V = typename Math::Value>
FLBENCH_INLINE V activated(Activation activation, const V& value, const V& up) {
  const V in[] = {value, up};
  V out = value;
  with_activation<Math>(activation, [&](auto op) { op(in, &out); });
  return out;
}

}  // namespace flbench::matmul
