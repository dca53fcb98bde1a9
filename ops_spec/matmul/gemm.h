// SPDX-License-Identifier: Apache-2.0
// What the specs of all GEMMs share. kernel_operands.h has the one form that they take.
#pragma once

#include "ops_spec/common/gemm_cases.h"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::spec {

/// A call in that form. The operands have rank 3, and the rest broadcast.
struct Terms {
  at::Tensor a, b;
  at::Tensor addend = {};
  double alpha = 1, beta = 1;
  matmul::Activation activation = matmul::Activation::None;
  at::Tensor up = {};
  at::Tensor row_scales = {}, column_scales = {};
  at::Tensor ends = {};
};

/// With all but the last dimension as one.
at::Tensor as_matrix(const at::Tensor& tensor);

/// The outputs, each of these [batch, m, n], and the scalars. The caller adds the inputs.
Operands gemm_outputs(const Tensors& outputs, c10::IntArrayRef sizes, double alpha, double beta,
                      matmul::Activation activation);

class GemmPrimitive : public Primitive {
 public:
  using Primitive::Primitive;

  virtual Terms terms(Args args) const = 0;

  Operands operands(Args args, const Tensors& outputs) const override;
  std::vector<Reference> reference(Args args) const override;
  Work work(Args args) const override;
  TuningKey tuning_key(Args args) const override;
  std::string_view untuned_variant(Args args) const override;

 protected:
  /// Whether our 16-bit kernels are reliably ahead of stock there. For most plain GEMMs they are
  /// level with cuBLAS, which means behind on some shapes. On other cards they are behind.
  virtual bool is_ahead_on_hopper(Args /*args*/) const { return false; }

  /// A slice has some rows of these arguments, the first of which is a.
  RowSlicing by_rows(Args args, std::vector<size_t> arguments, int64_t dims) const;
};

/// `factors`: which of a and b are stored transposed, as BLAS spells it.
const Option& transposition_option();

/// Of these sizes and in the problem's layout, or else stored as `factors` says.
at::Tensor make_operand(const Problem& problem, InputMaker& make, c10::IntArrayRef sizes,
                        bool is_first);

/// The case of a call whose b is [..., k, n], with its `factors`, `bias`, `addend` and `scales`.
std::optional<Params> gemm_case(const RecordedCall& call);
/// The same for a linear layer, whose weight is [n, k].
std::optional<Params> linear_case(const RecordedCall& call);

}  // namespace flbench::spec
