// SPDX-License-Identifier: Apache-2.0
// What layer_norm and the RMS norms have in common.
#pragma once

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec {

/// A tensor whose last dimensions are normalized together.
class NormShape {
 public:
  NormShape(const at::Tensor& x, const c10::IValue& normalized_shape)
      : x_(x), shape_(normalized_shape), row_dims_(x.dim() - std::ssize(shape_.toListRef())) {}

  /// Throws unless the tensor ends in that shape, and each defined parameter has it.
  void check(const std::string& op, const Tensors& parameters) const;
  /// Throws unless there is one for each row.
  void check_statistic(const std::string& op, const at::Tensor& statistic) const;

  int64_t rows() const { return c10::multiply_integers(x_.sizes().slice(0, row_dims_)); }
  int64_t width() const { return c10::multiply_integers(x_.sizes().slice(row_dims_)); }
  /// The dimensions that are normalized.
  std::vector<int64_t> dims() const;

  at::Tensor new_rows() const;
  /// f32, with the normalized dimensions kept at a size of 1.
  at::Tensor new_statistic() const;
  /// Undefined unless the parameter is defined and its gradient is wanted.
  at::Tensor new_gradient(const at::Tensor& parameter, bool is_wanted) const;

  /// An undefined tensor is replaced by a new one, for a kernel to write.
  Operand as_rows(const at::Tensor& tensor) const;

  at::Tensor row_mean(const at::Tensor& values) const { return values.mean(dims(), true); }
  at::Tensor column_sum(const at::Tensor& values) const;
  RowSlicing slicing(std::vector<size_t> arguments, std::vector<size_t> summed_results = {}) const;

 private:
  const at::Tensor& x_;
  const c10::IValue& shape_;
  int64_t row_dims_;
};

/// A norm or its backward, which has nothing to do but zero its results if there are no elements.
class NormPrimitive : public Primitive {
 public:
  using Primitive::Primitive;
  bool finish_if_empty(Args args, Tensors& outputs) const override;
  const char* kernel_part(Args args) const override;

 protected:
  struct Typed {
    const at::Tensor& x;
    Tensors parameters;  ///< The weight, and any bias.
  };
  virtual Typed typed(Args args) const = 0;

  /// Part of unsupported_reason(): the parameters must have the input's float type, or be f32.
  const char* unless_well_typed(Args args) const;

  /// The reference in that case.
  static std::vector<Reference> zeros(const Tensors& outputs);
};

/// What PyTorch's fused kernels lose in a sum over rows, as a share of its terms' summed sizes.
double stock_column_error(const at::Tensor& x);

/// `absent` for None.
at::Tensor exact_or(const c10::IValue& parameter, double absent, const at::Tensor& like);

/// A norm's arguments for a problem.
struct NormInputs {
  NormInputs(const Problem& problem, InputMaker& make);

  at::Tensor x;  ///< Contiguous.
  std::vector<int64_t> normalized_shape;
  c10::IValue weight;
  c10::IValue bias;
};

std::vector<Option> norm_options(bool has_bias);
std::optional<Params> norm_case(const RecordedCall& call);
std::vector<Params> norm_edge_cases();
/// Without constant rows, which a two-pass layer_norm gets right only if its mean is exact.
std::vector<Params> norm_value_cases();

/// The relative error of a sum of so many squares in fp32. Most squares are small, so a long sum
/// that is taken in order rounds more of them down than up.
double squares_error(int64_t count);

/// Large enough beside a variance of 1 to show in bf16.
inline constexpr double OTHER_EPS = 0.3;

}  // namespace flbench::spec
