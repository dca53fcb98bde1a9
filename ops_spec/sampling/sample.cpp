// SPDX-License-Identifier: Apache-2.0
// sample: a token for each row of logits, by temperature, top-k, top-p and min-p. Any draw from the
// right distribution is right, so a kernel may use the seed as it likes.
//
// Kernels see the form that ops_spec/sampling/kernel_operands.h describes.
#include <ATen/TensorOperators.h>
#include <c10/util/accumulate.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"
#include "ops_spec/sampling/call.h"

namespace flbench::spec::of_sample {
namespace {

class Sample final : public PropertyPrimitive {
 public:
  Sample()
      : PropertyPrimitive(
            {"sample",
             "(Tensor logits, int seed=0, float temperature=1.0, int top_k=0, float top_p=1.0, "
             "float min_p=0.0, Tensor? seeds=None, Tensor? temperatures=None, Tensor? top_ks=None, "
             "Tensor? top_ps=None, Tensor? min_ps=None) -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    const Call call(args);
    if (call.logits.sym_size(1) > sampling::MAX_VOCABULARY) return "it has over 2^24 tokens";
    return unless_one_float_type(call.logits);
  }

  Tensors allocate(Args args) const override {
    const Call call(args);
    return {new_tensor({call.logits.sym_size(0)}, call.logits.options().dtype(at::kLong))};
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    if (args[0].toTensor().numel() > 0) return false;
    outputs[0].fill_(sampling::NO_TOKEN);
    return true;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Call call(args);
    Operands all{{as_is(call.logits.stride(1) == 1 ? call.logits : call.logits.contiguous())},
                 {as_is(outputs[0])},
                 {}};
    for (int i = 0; i < sampling::SETTINGS; ++i) {
      const auto setting = static_cast<sampling::Setting>(i);
      const c10::IValue& scalar = call.scalar(setting);
      all.scalars.push_back(scalar.isInt() ? as_scalar(scalar.toInt())
                                           : as_scalar(scalar.toDouble()));
      Operand& values = all.inputs.emplace_back();
      if (const at::Tensor given = call.tensor(setting); given.defined()) {
        values = {converted(given, scalar.isInt() ? at::kLong : at::kFloat).contiguous(),
                  {call.logits.size(0)},
                  {given.numel() > 1 ? 1 : 0}};
      }
    }
    return all;
  }

  Tensors stock(Args args) const override { return {composed_tokens(Call(args))}; }

  Finding check(Args args, const Tensors& results) const override {
    const Call call(args);
    return check_tokens(call, results[0], rows_at_once(call.logits, call.logits.size(1)));
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    RowSlicing rows{{0}, 1, args[0].toTensor().size(1)};
    for (size_t i = Call::TENSORS; i < args.size(); ++i) rows.arguments.push_back(i);
    return rows;
  }

  Work work(Args args) const override { return {static_cast<double>(args[0].toTensor().nbytes())}; }

  /// The time depends on the filters, and stock is never close.
  TuningKey tuning_key(Args /*args*/) const override { return {}; }
};

/// A few draws say little of a distribution. So two of the trials have many more rows than the
/// case: one of a small vocabulary, and one of the case's own.
at::Tensor drawn_logits(const Problem& problem, InputMaker& make) {
  constexpr int64_t SMALL_VOCABULARY = 16;
  const std::string& values = problem.option("values");
  int64_t vocabulary = problem.shape().back();
  int64_t rows = c10::multiply_integers(problem.shape().begin(), problem.shape().end() - 1);
  if (values.starts_with("many") && rows * vocabulary > 0) {
    const bool is_on_gpu = make.normal({0}).is_cuda();
    const int64_t most_rows = is_on_gpu ? 1 << 18 : 1 << 16;
    if (values == "many_short_rows") vocabulary = std::min(vocabulary, SMALL_VOCABULARY);
    rows = std::clamp<int64_t>((is_on_gpu ? 1 << 26 : 1 << 20) / vocabulary, 1, most_rows);
  }
  at::Tensor logits = make.normal({rows, vocabulary});
  if (values == "ties") return logits.round();
  if (values == "large") return logits * 3000 - 20000;
  if (values == "flat" || values == "many_short_rows") return logits;
  logits = logits * 3;
  if (values != "masked" || logits.numel() == 0) return logits;
  // As a grammar leaves them: from one token up to all.
  const at::Tensor allowed =
      make.integers({rows, 1}, vocabulary).bitwise_right_shift(make.integers({rows, 1}, 16));
  const at::Tensor ranks = make.integers({rows, vocabulary}, vocabulary);
  return logits.masked_fill(ranks > allowed.maximum(ranks.amin(1, true)), -INFINITY);
}

Stack arguments(const Problem& problem, InputMaker& make) {
  const at::Tensor logits = make.laid_out(drawn_logits(problem, make));
  const int64_t rows = logits.size(0);
  const auto share = [&](const char* option) {
    const int64_t percent = problem.integer_option(option);
    if (percent < 0 || percent > 100)
      throw std::invalid_argument(std::string(option) + " is out of range; give 0 to 100");
    return static_cast<double>(percent) / 100;
  };
  int64_t top_k = problem.integer_option("top_k");
  if (problem.option("values") == "many_short_rows") top_k = std::min<int64_t>(top_k, 10);
  Stack all = {logits,
               0,
               problem.option("greedy") == "yes" ? 0 : make.scalar(0.8, 1.7),
               top_k,
               share("top_p_pct"),
               share("min_p_pct"),
               make.integers({1}, INT64_MAX)};
  all.resize(Call::TENSORS + sampling::SETTINGS);
  if (problem.option("per_row") == "no") return all;
  // Some rows have each filter off, and some are greedy.
  const auto steps = [&](int64_t count, double size) {
    return make.integers({rows}, count).to(at::kFloat) * size;
  };
  all.resize(Call::TENSORS);
  all.insert(all.end(), {make.integers({rows}, INT64_MAX), steps(8, 0.25),
                         make.integers({rows}, 40).pow(make.integers({rows}, 2) + 1) - 1,
                         1 - steps(9, 0.125), steps(4, 0.03125)});
  return all;
}

std::optional<Params> sample_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  if (!params) return params;
  const auto percent = [&](const char* name, double absent) {
    return std::to_string(std::lround(100 * call.number(name, absent)));
  };
  params->insert({{"top_k", std::to_string(call.integer("top_k"))},
                  {"top_p_pct", percent("top_p", 1)},
                  {"min_p_pct", percent("min_p", 0)},
                  {"greedy", yes_or_no(call.number("temperature", 1) == 0)},
                  {"per_row", yes_or_no(call.tensor({"temperatures", "top_ks", "top_ps",
                                                     "min_ps"}) != nullptr)}});
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "a token for each row of logits, by top-k, top-p and min-p",
    .forward = &define<Sample>(),
    .backward = nullptr,
    .options = {{"top_k", "50", {}},
                {"top_p_pct", "90", {}},
                {"min_p_pct", "0", {}},
                {"greedy", "no", {"no", "yes"}},
                {"per_row", "no", {"no", "yes"}},
                {"values",
                 "usual",
                 {"usual", "flat", "ties", "masked", "large", "many_rows", "many_short_rows"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"4x50257"}),
    .standard_gpu_cases = cases_of({"1x151936", "256x151936"}, {{"dtype", "bf16"}}),
    .edge_cases = cases_of({"300x333"}, {{"per_row", "yes"}}) +
                  cases_of({"40x1000"}, {{"greedy", "yes"}}) +
                  cases_of({"40x1000"}, {{"top_k", "0"}, {"top_p_pct", "100"}}) +
                  cases_of({"40x1000"}, {{"top_k", "0"}, {"top_p_pct", "30"}}) +
                  cases_of({"40x1000"}, {{"top_k", "1"}, {"top_p_pct", "0"}}) +
                  cases_of({"9x5001"}, {{"top_k", "3000"}, {"min_p_pct", "5"}}),
    .gpu_edge_cases = cases_of({"300x151936", "3x1000003"}, {{"per_row", "yes"}}) +
                      cases_of({"300x50257"}, {{"top_k", "0"}}) +
                      cases_of({"9x151936"}, {{"top_k", "2000"}, {"top_p_pct", "100"}}) +
                      cases_of({"9x151936"}, {{"top_k", "100000"}}),
    .case_of = sample_case,
    .implied_arguments = {"seed"},
});

}  // namespace
}  // namespace flbench::spec::of_sample
