// SPDX-License-Identifier: Apache-2.0
// The arguments of an expert layer, its composition and its reference.
#pragma once

#include "ops_spec/common/operator.h"
#include "ops_spec/experts/kernel_operands.h"

namespace flbench::spec {

struct ExpertLayer {
  /// In the forward's arguments. The backward's have the incoming gradient first.
  enum { INPUT, IDS, WEIGHTS, GATE_UP, DOWN, ACTIVATION, COUNT };
  /// The backward's further arguments.
  enum { INNER = 1 + COUNT, MASK };

  /// From the arguments of either pass. Throws unless they fit together.
  explicit ExpertLayer(Args args);

  /// Throws for an id that is out of range. On a GPU it faults the device, without waiting.
  void check_ids() const;

  bool is_empty() const { return ids.numel() == 0 || down.numel() == 0; }
  at::Tensor activated(const at::Tensor& gate) const;
  at::Tensor through_activation(const at::Tensor& incoming, const at::Tensor& gate) const;

  at::Tensor input, ids, weights, gate_up, down;
  experts::Activation activation;
  at::Tensor gradient;  ///< Undefined in the forward.
};

/// In PyTorch's operators. The forward also gives `inner`, which is what a training forward saves.
Tensors composed_layer(const ExpertLayer& layer);
/// For the input, the routing weights, and the experts' two weights. A second derivative
/// computes `inner` again.
Tensors composed_gradients(const ExpertLayer& layer, const at::Tensor& inner);

std::vector<Reference> exact_layer(const ExpertLayer& layer);
std::vector<Reference> exact_gradients(const ExpertLayer& layer);

}  // namespace flbench::spec
