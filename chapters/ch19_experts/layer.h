// SPDX-License-Identifier: Apache-2.0
// What the variants share: the choice of experts, and the figures that describe it.
#pragma once

#include "chapters/common/cpp/definition.h"

namespace flbench::chapters::experts {

inline constexpr int64_t CHOICES = 2;

/// A call's inputs.
struct Layer {
  explicit Layer(const Tensors& inputs)
      : x(inputs[0]), logits(inputs[1]), up(inputs[2]), down(inputs[3]) {}

  int64_t experts() const { return up.size(0); }
  /// For each token, the shares and the numbers of its experts: [tokens, CHOICES].
  std::pair<at::Tensor, at::Tensor> choose() const;

  const at::Tensor &x, &logits, &up, &down;
};

class Routed : public Variant {
 protected:
  /// Without `multiplies`, the experts hand their tokens straight back, which leaves the routing.
  virtual at::Tensor apply(const Layer& layer, bool multiplies) const = 0;

 private:
  at::Tensor run(const Tensors& inputs) final { return apply(Layer(inputs), true); }
  Facts facts(const Tensors& inputs) final;
};

}  // namespace flbench::chapters::experts
