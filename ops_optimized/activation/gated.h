// SPDX-License-Identifier: Apache-2.0
// activation(gate) * up, as an elementwise operator made from the activation's own. The compiler
// shares what the activation and its slope have in common.
#pragma once

#include "ops_optimized/common/polynomial.h"

namespace flbench {

template <class Activation>
struct Gated {
  using V = typename Activation::V;
  static constexpr int INPUTS = 2;  // gate, up
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    Activation{}(in, out);
    out[0] = out[0] * in[1];
  }
};

template <class Activation, class ActivationBackward>
struct GatedGradients {
  using V = typename Activation::V;
  static constexpr int INPUTS = 3;   // dy, gate, up
  static constexpr int OUTPUTS = 2;  // dgate, dup

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    const V inner[] = {in[0] * in[2], in[1]};
    ActivationBackward{}(inner, out);
    Activation{}(in + 1, out + 1);
    out[1] = out[1] * in[0];
  }
};

}  // namespace flbench
