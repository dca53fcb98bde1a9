// SPDX-License-Identifier: Apache-2.0
// The gated activation of an expert layer, for the CPU and the GPU.
#pragma once

#include "ops_optimized/activation/gelu_math.h"
#include "ops_optimized/activation/silu_math.h"
#include "ops_spec/experts/kernel_operands.h"

namespace flbench::experts {

template <class Function, class Slope>
struct GatedUnit {
  using V = typename Function::V;

  FLBENCH_INLINE GatedUnit(const V& gate, const V& up) : gate(gate), up(up) {
    Function{}(&gate, &activated);
  }

  FLBENCH_INLINE V value() const { return activated * up; }
  FLBENCH_INLINE V dup(const V& dh) const { return dh * activated; }
  FLBENCH_INLINE V dgate(const V& dh) const {
    const V in[] = {dh * up, gate};
    V out;
    Slope{}(in, &out);
    return out;
  }

  V gate, up, activated;
};

/// Calls `body(TypeTag<GatedUnit<...>>{})`.
template <class Math, class Body>
KernelResult dispatch_activation(Activation activation, Body body) {
  if (activation == Activation::Silu)
    return body(TypeTag<GatedUnit<silu::Forward<Math>, silu::Backward<Math>>>{});
  if (activation == Activation::Gelu)
    return body(TypeTag<GatedUnit<gelu::Erf<Math>, gelu::ErfBackward<Math>>>{});
  return body(TypeTag<GatedUnit<gelu::Tanh<Math>, gelu::TanhBackward<Math>>>{});
}

}  // namespace flbench::experts
