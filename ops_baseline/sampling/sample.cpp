// SPDX-License-Identifier: Apache-2.0
// Sampling by passes over a row. Each filter's edge is found by bisection, a pass for each bit of a
// float. The draw is a race, with a random number for every token.
#include "ops_baseline/common/baseline.h"
#include "ops_spec/sampling/kernel_operands.h"

namespace flbench::baseline {
namespace {

/// The highest logit from `low` to `high` at which `holds` is true. It is taken to be so at `low`.
template <class Holds>
FLBENCH_ON_DEVICE float highest(float low, float high, Holds holds) {
  using Keys = sampling::Ordered<>;
  int32_t first = Keys::of(low);
  for (int32_t last = Keys::of(high); first < last;) {
    const int32_t middle = Keys::middle(first, last);
    holds(Keys::value(middle)) ? first = middle : last = middle - 1;
  }
  return Keys::value(first);
}

/// The first token with the highest score.
template <class Score>
FLBENCH_ON_DEVICE int64_t winner(int64_t count, Score score) {
  const float best = team_max(count, score);
  return static_cast<int64_t>(-team_max(
      count, [&](int64_t i) { return score(i) == best ? -static_cast<float>(i) : -INFINITY; }));
}

template <class T>
FLBENCH_ON_DEVICE int64_t draw(const T* row, int64_t count, const sampling::Rule& rule) {
  const auto logit = [&](int64_t i) { return float(row[i]); };
  const float largest =
      team_max(count, [&](int64_t i) { return logit(i) <= FLT_MAX ? logit(i) : INFINITY; });
  if (fabsf(largest) > FLT_MAX) return sampling::NO_TOKEN;
  if (rule.is_greedy()) return winner(count, logit);

  const auto weight = [&](int64_t i, float least) {
    return logit(i) >= least ? exp2f((logit(i) - largest) * rule.log2_scale()) : 0;
  };
  const auto sum_from = [&](float least) {
    return team_sum(count, [&](int64_t i) { return weight(i, least); });
  };
  float least = highest(-FLT_MAX, largest, [&](float edge) {
    return team_sum(count, [&](int64_t i) { return logit(i) >= edge ? 1.0F : 0.0F; }) >=
           static_cast<float>(rule.top_k);
  });
  if (rule.top_p < 1) {
    const float wanted = rule.top_p * sum_from(least);
    least = highest(least, largest, [&](float edge) { return sum_from(edge) >= wanted; });
  }
  least = fmaxf(least, rule.least_logit(largest));
  return winner(count, [&](int64_t i) { return weight(i, least) / rule.random.exponential(i); });
}

template <class T>
struct Sample {
  static KernelResult run(const KernelCall& call) {
    const sampling::Sampling<T> s(call);
    return each_row(call, s.rows, s.vocabulary, [=] FLBENCH_ON_DEVICE(int64_t row) {
      const int64_t token = draw(s.row(row), s.vocabulary, s.rule(row));
      if (Team::member() == 0) s.tokens[row] = token;
    });
  }
};

FLBENCH_BASELINE("sample", Sample, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
