// SPDX-License-Identifier: Apache-2.0
// The causal convolution and its gradients in PyTorch's operators, and their tolerances.
#pragma once

#include "ops_spec/common/operator.h"

namespace flbench::spec {

struct CausalConvolution {
  /// In the forward's arguments. The backward's have the two incoming gradients first.
  enum { X, WEIGHT, BIAS, STATE, KEEPS_STATE, ACTIVATION, OFFSETS, COUNT };
  static constexpr size_t GRADIENTS = 2;

  /// From the arguments of either pass. Throws unless they fit together.
  explicit CausalConvolution(Args args);

  c10::SymInt sequences() const;
  /// Waits for the offsets, and checks them. The last length is of the rows after the last offset.
  std::vector<int64_t> read_lengths() const;

  /// y, and the final state or a tensor with no elements.
  Tensors results() const;
  /// For x, the weight, the bias and the state.
  Tensors gradients() const;
  std::vector<Reference> exact_results() const;
  std::vector<Reference> exact_gradients() const;

  at::Tensor x, weight, bias, state, offsets;
  bool keeps_state, has_silu;
  at::Tensor dy, dfinal;  ///< Undefined in the forward, and `dfinal` unless it keeps the state.

 private:
  /// With `change` applied to each floating tensor.
  CausalConvolution mapped(const std::function<at::Tensor(const at::Tensor&)>& change) const;
  CausalConvolution as(at::ScalarType dtype) const;
  /// One unpacked call for each packed sequence.
  std::vector<CausalConvolution> unpacked() const;
  at::Tensor repacked(const std::vector<at::Tensor>& rows) const;
  at::Tensor with_history() const;
  /// Without the activation.
  Tensors linear_results() const;
  Tensors linear_gradients() const;
};

}  // namespace flbench::spec
