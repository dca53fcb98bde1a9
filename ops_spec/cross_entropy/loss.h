// SPDX-License-Identifier: Apache-2.0
// Cross entropy over rows of logits, for the operators that end in it. Here the classes are the
// last dimension, and the target has the others.
#pragma once

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"
#include "ops_spec/cross_entropy/kernel_operands.h"

namespace flbench::spec {

struct Loss {
  /// `settings` are the class weights, reduction, ignore_index and label_smoothing of a call.
  Loss(at::Tensor target, Args settings);

  /// Why no kernel can take it, or null.
  const char* unsupported_reason(const at::Tensor& logits) const;
  /// Throws unless it suits this many classes in rows of this shape.
  void check(const std::string& op, c10::SymIntArrayRef rows, const c10::SymInt& classes) const;
  /// Throws for a label that is out of range. On a GPU, that is left to the kernels.
  void check_labels(int64_t classes) const;

  bool is_reduced() const { return reduction != cross_entropy::NONE; }
  /// The loss where there are no logits. Smoothing divides by the number of classes.
  double of_nothing(int64_t classes) const;

  c10::SmallVector<Scalar, 3> scalars() const;

  /// The target, with 0 for each ignored label.
  at::Tensor safe_labels() const;
  /// The summed weights of the rows that count.
  at::Tensor total_weight(at::ScalarType dtype) const;
  /// The gradient of each row's own loss, and 0 for those that are ignored. A mean's is divided by
  /// `total`.
  at::Tensor row_factors(const at::Tensor& dloss, const at::Tensor& total) const;
  /// The logits' gradient, in their type, by operators that have gradients themselves.
  at::Tensor gradient(const at::Tensor& logits, const at::Tensor& factors) const;

  /// The rest are in fp64. `whole` has every row, where this has a slice; `dtype` is the type in
  /// which PyTorch stores what lies between its operators; each of a row's logits may be off by
  /// `logit_error`.
  Reference exact_loss(const at::Tensor& logits, const Loss& whole, at::ScalarType dtype,
                       const at::Tensor& logit_error) const;
  Reference exact_gradient(const at::Tensor& logits, const at::Tensor& factors,
                           at::ScalarType dtype, const at::Tensor& logit_error) const;

  at::Tensor target;
  at::Tensor weights;
  int64_t reduction;
  int64_t ignore_index;
  double smoothing;

 private:
  /// How much each class's -log p counts in its row's loss.
  at::Tensor shares(const at::Tensor& logits) const;
};

/// The class weights and what follows them, as a schema has them.
std::string loss_settings_schema(const std::string& weight_name);

/// `weights`, `reduction`, `smoothing_pct` and `ignored`.
std::vector<Option> loss_options();
/// Those options for a call whose class weights have this name. Nothing if the target holds
/// probabilities.
std::optional<Params> loss_case(const RecordedCall& call, std::string_view weight_name);
at::Tensor make_target(const Problem& problem, InputMaker& make);
/// What a trained model adds to the target's logit. Among random logits, the mean loss would be
/// nearly the same for any targets.
double target_lead(const Problem& problem);
Stack make_loss_settings(const Problem& problem, InputMaker& make);
at::Tensor make_loss_gradient(const Problem& problem, InputMaker& make);

/// These shapes with each option, and with all at once.
std::vector<Params> loss_edge_cases(std::initializer_list<const char*> shapes);

}  // namespace flbench::spec
