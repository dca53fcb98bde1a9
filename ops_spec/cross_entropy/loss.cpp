// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/cross_entropy/loss.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <fmt/format.h>

namespace flbench::spec {
namespace {

using cross_entropy::MEAN;

constexpr int64_t STANDARD_IGNORE_INDEX = -100;

c10::IntArrayRef row_shape(const Problem& problem) {
  return c10::IntArrayRef(problem.shape()).slice(0, problem.shape().size() - 1);
}

}  // namespace

Loss::Loss(at::Tensor target, Args settings)
    : target(std::move(target)),
      weights(tensor_or_none(settings[0])),
      reduction(settings[1].toInt()),
      ignore_index(settings[2].toSymInt().guard_int(__FILE__, __LINE__)),
      smoothing(settings[3].toDouble()) {}

const char* Loss::unsupported_reason(const at::Tensor& logits) const {
  if (target.scalar_type() != at::kLong) return "the target is not class indices of type int64";
  return unless_one_float_type(logits, {weights});
}

void Loss::check(const std::string& op, c10::SymIntArrayRef rows,
                 const c10::SymInt& classes) const {
  TORCH_CHECK_VALUE(target.sym_sizes() == rows, op, ": the target has shape ", target.sym_sizes(),
                    "; it needs a label for each of ", rows, " rows");
  TORCH_CHECK(!weights.defined() || (weights.dim() == 1 && weights.sym_size(0) == classes), op,
              ": the class weights have shape ", weights.sym_sizes(), "; give one for each of ",
              classes, " classes");
  TORCH_CHECK(smoothing >= 0 && smoothing <= 1, op, ": label_smoothing must be from 0 to 1, not ",
              smoothing);
  TORCH_CHECK(reduction >= cross_entropy::NONE && reduction <= cross_entropy::SUM, op,
              ": reduction must be 0 (none), 1 (mean) or 2 (sum), not ", reduction);
}

void Loss::check_labels(int64_t classes) const {
  if (!target.is_cpu()) return;
  const at::Tensor dense = target.contiguous();
  for (const int64_t label : c10::IntArrayRef(dense.const_data_ptr<int64_t>(), dense.numel())) {
    TORCH_CHECK_INDEX(label == ignore_index || (label >= 0 && label < classes), "Target ", label,
                      " is out of bounds; give 0 to ", classes - 1, ", or ignore_index");
  }
}

double Loss::of_nothing(int64_t classes) const {
  return reduction == MEAN || (smoothing > 0 && classes == 0) ? NAN : 0;
}

c10::SmallVector<Scalar, 3> Loss::scalars() const {
  return {as_scalar(reduction), as_scalar(ignore_index), as_scalar(smoothing)};
}

at::Tensor Loss::safe_labels() const {
  return target.masked_fill(target == ignore_index, 0);
}

at::Tensor Loss::total_weight(at::ScalarType dtype) const {
  if (!weights.defined() || weights.sym_numel() == 0) return (target != ignore_index).sum(dtype);
  return weights.take(safe_labels()).masked_fill(target == ignore_index, 0).sum(dtype);
}

at::Tensor Loss::row_factors(const at::Tensor& dloss, const at::Tensor& total) const {
  const at::Tensor given = dloss.to(total.scalar_type());
  return (reduction == MEAN ? given / total : given).where(target != ignore_index, 0);
}

at::Tensor Loss::shares(const at::Tensor& logits) const {
  const c10::SymInt classes = logits.sym_size(-1);
  const at::Tensor is_label =
      at::arange(c10::Scalar(classes), target.options()) == target.unsqueeze(-1);
  at::Tensor all = is_label.to(logits.scalar_type()) * (1 - smoothing);
  if (smoothing > 0) all += logits.new_full({}, smoothing) / c10::Scalar(classes);
  if (weights.defined()) all = all * (smoothing > 0 ? weights : weights.where(is_label, 0));
  return all.masked_fill((target == ignore_index).unsqueeze(-1), 0);
}

at::Tensor Loss::gradient(const at::Tensor& logits, const at::Tensor& factors) const {
  const at::Tensor share = shares(logits);
  return (logits.softmax(-1) * share.sum(-1, true) - share) * factors.unsqueeze(-1);
}

Reference Loss::exact_loss(const at::Tensor& logits, const Loss& whole, at::ScalarType dtype,
                           const at::Tensor& logit_error) const {
  if (logits.size(-1) == 0) {
    const at::Tensor none = logits.new_zeros(is_reduced() ? c10::IntArrayRef() : target.sizes());
    return {none + of_nothing(0), none, none};
  }
  const at::Tensor share = shares(logits);
  at::Tensor loss = (share * -logits.log_softmax(-1)).masked_fill_(share == 0, 0).sum(-1);
  const double relative =
      summing_error(whole.target.numel()) + (smoothing > 0 ? summing_error(logits.size(-1)) : 0);
  at::Tensor tolerance =
      loss.abs() * relative +
      share.sum(-1) * (2 * logit_error + epsilon(dtype) / 16 + summing_error(logits.size(-1)));
  // PyTorch stores the log-probabilities, their weighted sums, and the sum of the weights.
  const at::Tensor stock_tolerance = (loss.abs() * 4 + share.sum(-1)) * epsilon(dtype);
  if (!is_reduced()) return {loss, tolerance, stock_tolerance};
  const at::Tensor divisor =
      reduction == MEAN ? whole.total_weight(at::kDouble) : loss.new_ones({});
  return {loss.sum() / divisor, tolerance.sum() / divisor, stock_tolerance.sum() / divisor};
}

Reference Loss::exact_gradient(const at::Tensor& logits, const at::Tensor& factors,
                               at::ScalarType dtype, const at::Tensor& logit_error) const {
  const at::Tensor share = shares(logits) * factors.unsqueeze(-1);
  const at::Tensor log_p = logits.log_softmax(-1);
  const at::Tensor spread = log_p.exp() * share.sum(-1, true);
  const at::Tensor exponent = 2 - log_p.clamp_min(-128);
  const at::Tensor relative = exponent * (2 * F32_EPSILON) +
                              (2 * logit_error.unsqueeze(-1)).expm1() + epsilon(dtype) / 8 +
                              summing_error(logits.size(-1));
  // PyTorch takes the exponential of log-probabilities that it has rounded twice.
  return {spread - share,
          spread.abs() * relative + share.abs() * (4 * F32_EPSILON) +
              share.sum(-1, true).abs() * 0x1p-125,
          spread.abs() * exponent * (1.25 * epsilon(dtype)) + 2 * storing_error(share, dtype)};
}

std::string loss_settings_schema(const std::string& weight_name) {
  return "Tensor? " + weight_name +
         "=None, int reduction=1, SymInt ignore_index=-100, float label_smoothing=0.";
}

std::vector<Option> loss_options() {
  return {{"weights", "none", {"none", "classes"}},
          {"reduction", "mean", {"mean", "sum", "none"}},
          {"smoothing_pct", "0", {}},
          {"ignored", "none", {"none", "some", "class_0", "all"}}};
}

std::optional<Params> loss_case(const RecordedCall& call, std::string_view weight_name) {
  std::optional<Params> params = case_of_first_tensor(call);
  const TensorShape* target = call.tensor({"target"});
  if (!params || (target != nullptr && target->dtype.find("int") == std::string::npos))
    return std::nullopt;
  constexpr std::array REDUCTIONS = {"none", "mean", "sum"};
  (*params)["reduction"] = call.text("reduction", REDUCTIONS.at(call.integer("reduction", 1)));
  (*params)["smoothing_pct"] = std::to_string(std::llround(100 * call.number("label_smoothing")));
  (*params)["weights"] = call.has(weight_name) ? "classes" : "none";
  return params;
}

at::Tensor make_target(const Problem& problem, InputMaker& make) {
  const int64_t classes = problem.shape().back();
  at::Tensor target = make.integers(row_shape(problem), std::max<int64_t>(classes, 1));
  const std::string& ignored = problem.option("ignored");
  if (target.is_meta()) return target;
  if (classes == 0 || ignored == "all") return target.fill_(STANDARD_IGNORE_INDEX);
  if (ignored == "none") return target;
  return target.masked_fill_(make.integers(target.sizes(), 3) == 0,
                             ignored == "some" ? STANDARD_IGNORE_INDEX : 0);
}

double target_lead(const Problem& problem) {
  return std::log1p(static_cast<double>(problem.shape().back())) / 2;
}

Stack make_loss_settings(const Problem& problem, InputMaker& make) {
  const int64_t percent = problem.integer_option("smoothing_pct");
  if (percent < 0 || percent > 100) {
    throw std::invalid_argument(fmt::format("smoothing_pct is {}; give 0 to 100", percent));
  }
  c10::IValue weights;
  if (problem.option("weights") == "classes") {
    weights = make.placed(make.normal(problem.shape().back()).sigmoid_().mul_(3));
  }
  const std::string& reduction = problem.option("reduction");
  const bool ignores_zero = problem.option("ignored") == "class_0" && problem.shape().back() > 0;
  return {weights,
          int64_t{reduction == "mean"  ? MEAN
                  : reduction == "sum" ? cross_entropy::SUM
                                       : cross_entropy::NONE},
          ignores_zero ? 0 : STANDARD_IGNORE_INDEX,
          make.scalar(static_cast<double>(percent) / 100, percent < 20 ? 0.3 : 0.1)};
}

at::Tensor make_loss_gradient(const Problem& problem, InputMaker& make) {
  if (problem.option("reduction") == "none") return make.normal(row_shape(problem));
  return make.normal({}).sigmoid_().add_(0.5);
}

std::vector<Params> loss_edge_cases(std::initializer_list<const char*> shapes) {
  std::vector<Params> cases;
  const Params everything = {{"weights", "classes"}, {"smoothing_pct", "10"}, {"ignored", "some"}};
  for (const char* reduction : {"mean", "sum", "none"}) {
    for (Params options : {everything, Params{{"ignored", "all"}}}) {
      options["reduction"] = reduction;
      cases = cases + cases_of(shapes, options);
    }
  }
  for (const auto& option :
       Params{{"weights", "classes"}, {"smoothing_pct", "100"}, {"ignored", "class_0"}}) {
    cases = cases + cases_of(shapes, {option});
  }
  return cases;
}

}  // namespace flbench::spec
