// SPDX-License-Identifier: Apache-2.0
// What linear and its fused forms share.
#pragma once

#include "ops_spec/matmul/gradients.h"

namespace flbench::spec {

/// A GEMM of an input [..., k] and a weight [n, k].
class LinearPrimitive : public GemmPrimitive {
 public:
  /// The third argument is the bias, or the second weight.
  enum { INPUT, WEIGHT, THIRD, APPROXIMATE };

  using GemmPrimitive::GemmPrimitive;

  const char* unsupported_reason(Args args) const override;
  Tensors allocate(Args args) const override;
  Terms terms(Args args) const override;
  /// As terms() gives them, but without its views, which take longer than a small GEMM's launch.
  Operands operands(Args args, const Tensors& outputs) const override;
  Tensors stock(Args args) const override;
  std::optional<RowSlicing> row_slicing(Args args) const override;

 protected:
  virtual matmul::Activation activation(Args /*args*/) const { return matmul::Activation::None; }
  virtual bool is_gated() const { return false; }
};

/// Scaled so that the results are of unit size, where an activation bends.
at::Tensor make_weight(const GemmShape& shape, InputMaker& make);

/// [batch..., m, width], in the problem's layout.
at::Tensor make_rows(const GemmShape& shape, InputMaker& make, int64_t width);

/// The input, the weight and the bias.
Stack make_linear_arguments(const Problem& problem, InputMaker& make);

}  // namespace flbench::spec
