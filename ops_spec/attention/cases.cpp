// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/cases.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include "ops_spec/attention/kernel_operands.h"

namespace flbench::spec::of_attention {
namespace {

int64_t within(const Problem& problem, const std::string& option, int64_t least, int64_t most) {
  const int64_t value = problem.integer_option(option);
  if (value >= least && value <= most) return value;
  throw std::invalid_argument(
      fmt::format("{} {} is out of range; give {} to {}", option, value, least, most));
}

/// The size at `place` from the end, or `absent`.
int64_t size_at(const Problem& problem, size_t place, int64_t absent) {
  return problem.shape().size() > place ? *(problem.shape().rbegin() + static_cast<int64_t>(place))
                                        : absent;
}

/// Wide scores overflow a softmax that does not subtract its maximum.
double score_deviation_for(const std::string& values) {
  return values == "wide" ? 48 : values == "peaked" ? 4 : 1;
}

}  // namespace

std::vector<Option> head_options() {
  return {{"head", "64", {}},
          {"value_head", "0", {}},
          {"group", "1", {}},
          {"window", "0", {}},
          {"values", "normal", {"normal", "peaked", "wide"}},
          {"softcap", "0", {}},
          {"sinks", "no", {"no", "yes"}}};
}

std::vector<Option> attention_options() {
  std::vector<Option> options = head_options();
  options.insert(options.end(), {{"causal", "no", {"no", "top_left", "bottom_right"}},
                                 {"dropout_pct", "0", {}},
                                 {"deterministic", "no", {"no", "yes"}}});
  return options;
}

Heads::Heads(const Problem& problem, int64_t heads)
    : of_queries(heads),
      of_keys(heads / within(problem, "group", 1, attention::MAX_LENGTH)),
      width(within(problem, "head", 1, attention::MAX_WIDTH)),
      value_width(within(problem, "value_head", 0, attention::MAX_WIDTH)),
      window(within(problem, "window", 0, attention::MAX_LENGTH)),
      score_deviation(score_deviation_for(problem.option("values"))),
      cap(within(problem, "softcap", 0, attention::MAX_LENGTH)),
      has_sinks(problem.option("sinks") == "yes") {
  if (value_width == 0) value_width = width;
  if (of_keys * problem.integer_option("group") != heads) {
    throw std::invalid_argument(fmt::format(
        "group {} does not divide {} heads; choose one that does", problem.option("group"), heads));
  }
  if (std::ranges::max(problem.shape()) >= attention::MAX_LENGTH)
    throw std::invalid_argument("a size is too large for attention; keep each under 2^28");
}

c10::IValue Heads::sinks(InputMaker& make, int64_t keys) const {
  if (!has_sinks) return {};
  return make.normal({of_queries}).add_(std::log1p(static_cast<double>(keys)));
}

Case::Case(const Problem& problem, InputMaker& make)
    : heads(problem, size_at(problem, 2, 1)),
      queries(size_at(problem, 1, problem.shape().back())),
      keys(problem.shape().back()),
      is_causal(problem.option("causal") != "no"),
      align(is_causal ? problem.option("causal") : "top_left"),
      window_size{heads.window - 1, is_causal ? -1 : heads.window - 1},
      dropout(static_cast<double>(within(problem, "dropout_pct", 0, 99)) / 100),
      is_deterministic(problem.option("deterministic") == "yes") {
  const std::vector<int64_t>& sizes = problem.shape();
  if (sizes.size() > 3) batches = c10::multiply_integers(sizes.begin(), sizes.end() - 3);
  if (dropout > 0) seed = make.integers({1}, INT64_MAX);
}

std::optional<Params> heads_case(const RecordedCall& call, const TensorShape* q,
                                 const TensorShape* k, const TensorShape* v, int64_t head_dim) {
  if (!q->has_case_dtype() || q->numel() == 0 || k->numel() == 0 || v->numel() == 0 ||
      std::max(q->size(-1), v->size(-1)) > attention::MAX_WIDTH ||
      q->size(1) % k->size(head_dim) != 0)
    return std::nullopt;
  return Params{{"dtype", q->dtype},
                {"head", std::to_string(q->size(-1))},
                {"value_head", std::to_string(v->size(-1) == q->size(-1) ? 0 : v->size(-1))},
                {"group", std::to_string(q->size(1) / k->size(head_dim))},
                {"softcap", std::to_string(std::llround(std::ceil(call.number("softcap"))))},
                {"sinks", yes_or_no(call.tensor({"sinks"}) != nullptr)}};
}

std::optional<Params> attention_case(const RecordedCall& call, int64_t rank,
                                     const std::string& align) {
  const TensorShape *q = call.tensor({"query"}), *k = call.tensor({"key"}),
                    *v = call.tensor({"value"});
  for (const TensorShape* tensor : {q, k, v}) {
    if (tensor == nullptr || tensor->dim() != rank) return std::nullopt;
  }
  std::optional<Params> params = heads_case(call, q, k, v, 1);
  if (!params) return params;
  const auto* window = call.get<std::vector<double>>("window_size");
  const int64_t dropout_pct = std::llround(100 * call.number("dropout_p"));
  params->insert(
      {{"causal", call.integer("is_causal") != 0 ? call.text("align", align) : "no"},
       {"window", std::to_string(window == nullptr ? 0 : std::llround(window->at(0)) + 1)},
       {"dropout_pct", std::to_string(std::min<int64_t>(dropout_pct, 99))},
       {"deterministic", yes_or_no(call.integer("deterministic") != 0)}});
  return params;
}

std::vector<Params> attention_edge_cases() {
  return cases_of({"2x2x65x129", "1x2x200x17"}) +
         cases_of({"2x2x131x131", "1x2x70x150", "1x2x150x70"}, {{"causal", "top_left"}}) +
         cases_of({"2x2x70x150", "1x2x150x70"}, {{"causal", "bottom_right"}}) +
         cases_of({"2x1x200x200"}, {{"causal", "top_left"}, {"window", "33"}}) +
         cases_of({"1x2x150x90"}, {{"window", "20"}}) +
         cases_of({"2x6x70x70"}, {{"group", "3"}, {"head", "40"}, {"causal", "top_left"}}) +
         cases_of({"1x4x33x70"}, {{"group", "4"}, {"head", "192"}, {"value_head", "128"}}) +
         cases_of({"2x1x70x33"}, {{"head", "256"}}) +
         cases_of({"2x2x33x70"}, {{"head", "19"}, {"value_head", "133"}}) +
         cases_of({"2x4x70x70"}, {{"dropout_pct", "30"}, {"group", "2"}, {"causal", "top_left"}}) +
         cases_of({"2x2x131x131"}, {{"deterministic", "yes"}}) +
         cases_of({"2x4x70x131"}, {{"softcap", "2"}, {"group", "2"}, {"dropout_pct", "30"}}) +
         cases_of({"2x4x131x70", "2x4x3x150"},
                  {{"sinks", "yes"}, {"group", "2"}, {"causal", "bottom_right"}});
}

std::vector<Params> gpu_attention_edge_cases() {
  std::vector<Params> cases;
  for (const auto& [head, value_head] : {std::pair("64", "0"),
                                         {"128", "0"},
                                         {"192", "128"},
                                         {"256", "0"},
                                         {"72", "24"},
                                         {"96", "0"}}) {
    const auto with = [&](Params options) {
      options.insert({{"head", head}, {"value_head", value_head}});
      return options;
    };
    cases = cases + cases_of({"3x20x513x385"}, with({})) +
            cases_of({"3x20x777x777"}, with({{"causal", "top_left"}, {"group", "4"}})) +
            cases_of({"3x20x900x600"}, with({{"causal", "bottom_right"}, {"window", "300"}})) +
            // Few keys, and few key heads: the backward shares out a tile's queries and heads.
            cases_of({"2x3x1100x90"}, with({})) +
            cases_of({"1x6x700x700"}, with({{"causal", "top_left"}, {"group", "6"}})) +
            cases_of({"3x8x333x401"}, with({{"dropout_pct", "10"}, {"group", "2"}})) +
            cases_of({"3x8x401x333"}, with({{"softcap", "3"},
                                            {"sinks", "yes"},
                                            {"causal", "bottom_right"},
                                            {"window", "200"}}));
  }
  return cases;
}

}  // namespace flbench::spec::of_attention
