// SPDX-License-Identifier: Apache-2.0
// The backward of a GEMM: two more GEMMs, and a sum for the addend.
#pragma once

#include "backends/routing/kernel_table.h"
#include "ops_spec/matmul/gemm.h"

namespace flbench::spec {

/// A backward whose variants are made of other primitives' kernels.
class ComposedGradients : public Primitive {
 public:
  using Primitive::Primitive;

  /// With every part run by this variant.
  virtual Tensors by_variant(std::string_view variant, Args args) const = 0;

  Operands operands(Args args, const Tensors& outputs) const final;
  /// Each part is routed by its own key.
  TuningKey tuning_key(Args /*args*/) const final { return {}; }
  std::string_view untuned_variant(Args args) const final;
};

/// Its arguments are the gradient, the two factors, any of the forward's others, and the mask. Its
/// results are for the two factors, then for the addend if the forward has one.
class GemmGradients : public ComposedGradients {
 public:
  enum { GRADIENT, FIRST, SECOND, ADDEND };

  struct Form {
    bool has_addend = false;
    bool is_linear = false;  ///< The second factor is given transposed, and the first has any rank.
  };

  GemmGradients(Declaration declaration, Form form)
      : ComposedGradients(std::move(declaration)), form_(form) {}

  Tensors by_variant(std::string_view variant, Args args) const override;
  const char* unsupported_reason(Args args) const override;
  Tensors allocate(Args args) const override;
  Tensors stock(Args args) const override;
  std::optional<Tape> record_stock(Args args) const override;
  std::vector<Reference> reference(Args args) const override {
    return reference_of_slice(args, args);
  }
  std::vector<Reference> reference_of_slice(Args slice, Args whole) const override;
  std::optional<RowSlicing> row_slicing(Args args) const override;
  Work work(Args args) const override;

 protected:
  virtual double alpha(Args /*args*/) const { return 1; }
  virtual double beta(Args /*args*/) const { return 1; }

 private:
  /// The operands whose product, times alpha, is the gradient of the first operand or the second.
  std::pair<at::Tensor, at::Tensor> factors_for(Args args, size_t place) const;
  at::Tensor addend(Args args) const;
  bool is_wanted(Args args, size_t place) const;
  template <class Multiply>
  Tensors compute(Args args, Multiply multiply) const;

  Form form_;
};

/// Gives every GEMM's backward this variant, made of its kernels of mm, addmm and bmm. Returns
/// true, so that it can initialize a static.
bool add_gemm_gradients(const std::string& variant);

}  // namespace flbench::spec
