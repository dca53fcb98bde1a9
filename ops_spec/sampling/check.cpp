// SPDX-License-Identifier: Apache-2.0
// Whether some tokens are right draws.
//
// Ties and rounding leave a filter's edge open, so each row has tokens that are surely kept, and a
// margin of those that may be. A draw must be one or the other. Among the sure ones, the
// distribution is the same wherever the edge lies. So there a draw's place in the cumulative
// distribution is uniform, and the rows' places are tested together, in two orders of the tokens.
// The share of draws in the margin is tested against its least and its most.
//
// Each test is Chernoff's bound, which holds for any number of rows.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <fmt/format.h>

#include "ops_spec/sampling/call.h"

namespace flbench::spec::of_sample {
namespace {

/// How far fp32 sums may move top-p's share, and in proportion, min-p's weight.
constexpr double ROUNDING = 1e-4;
/// The chance that one test accuses a right sampler. A call has about 60.
constexpr double FALSE_ALARM = 1e-12;
constexpr std::array QUANTILES = {0.001, 0.01, 0.05, 0.1, 0.2,  0.3,  0.4,   0.5,
                                  0.6,   0.7,  0.8,  0.9, 0.95, 0.98, 0.995, 0.999};
constexpr std::array ORDERS = {"the likeliest", "the first"};

/// Some rows' filters, as [rows, 1].
struct Filters {
  at::Tensor temperature, top_k, top_p, min_p;
};

/// What the filters leave of some rows.
struct Allowed {
  Allowed(const at::Tensor& logits, const Filters& f) {
    const int64_t vocabulary = logits.size(1);
    const at::Tensor sorted = std::get<0>(logits.sort(1, /*descending=*/true));
    const at::Tensor largest = sorted.narrow(1, 0, 1);
    const auto weights_of = [&](const at::Tensor& x) {
      return ((x - largest) / f.temperature.clamp(1e-30, 1e30)).exp();
    };
    const auto count = [](const at::Tensor& holds) { return holds.sum(1, true).clamp_min(1); };
    const at::Tensor sorted_weights = weights_of(sorted);
    const at::Tensor sums = sorted_weights.cumsum(1);
    const auto kept = [&](const at::Tensor& top_k, double rounding) {
      const at::Tensor share = (f.top_p + rounding).masked_fill(f.top_p >= 1, INFINITY);
      return top_k.minimum(count(sums - sorted_weights < share * sums.gather(1, top_k - 1)))
          .minimum(count((sorted_weights >= f.min_p * (1 - rounding)) & sorted.isfinite()));
    };
    const at::Tensor top_k =
        f.top_k.masked_fill((f.top_k <= 0) | (f.top_k > vocabulary), vocabulary)
            .masked_fill(~(f.temperature > 0), 1);
    const at::Tensor fewest = kept(top_k, -ROUNDING);
    const at::Tensor most = kept(count(sorted >= sorted.gather(1, top_k - 1)), ROUNDING);
    has_distribution = largest.isfinite();
    weights = weights_of(logits);
    least_logit = sorted.gather(1, most - 1);
    is_sure =
        (logits > sorted.gather(1, fewest.clamp_max(vocabulary - 1))) | (fewest == vocabulary);
    least_sum = sums.gather(1, fewest - 1);
    most_sum = (weights * (logits >= least_logit)).sum(1, true);
  }

  at::Tensor weights, is_sure;
  at::Tensor has_distribution, least_logit;
  at::Tensor least_sum, most_sum;  ///< Of the weights that are kept.
};

/// How far `seen` of `count` independent values from 0 to 1 is from `expected`. 1 is the limit.
double surprise(double seen, double expected, double count) {
  const auto term = [](double a, double b) { return a <= 0 ? 0 : a * std::log(a / b); };
  expected = std::clamp(expected, 1e-9, count - 1e-9);
  const double divergence = term(seen, expected) + term(count - seen, count - expected);
  return std::sqrt(std::max(divergence, 0.0) / -std::log(FALSE_ALARM));
}

class Frequencies {
 public:
  /// `tokens` are in range. Rows that have no distribution are left out.
  void add(const at::Tensor& logits, const Allowed& allowed, const at::Tensor& tokens) {
    const at::Tensor weights = allowed.weights * allowed.is_sure;
    const at::Tensor sure_sum = weights.sum(1, true);
    const at::Tensor counts = allowed.has_distribution;
    const at::Tensor is_sure = allowed.is_sure.gather(1, tokens) & counts;
    const auto total = [](const at::Tensor& values, const at::Tensor& mask) {
      return at::where(mask, values, 0).sum(0);
    };
    // A draw takes up an interval of the cumulative distribution, and counts evenly across it.
    const at::Tensor quantiles = at::tensor(c10::ArrayRef<double>(QUANTILES), logits.options());
    const auto below_quantiles = [&](const at::Tensor& before, const at::Tensor& own) {
      return total(((quantiles * sure_sum - before) / own.clamp_min(1e-300)).clamp(0, 1), is_sure);
    };
    const at::Tensor logit = logits.gather(1, tokens);
    const at::Tensor own = weights.gather(1, tokens);
    const at::Tensor found =
        at::cat({counts.sum(0).to(at::kDouble), is_sure.sum(0).to(at::kDouble),
                 total(sure_sum / allowed.most_sum, counts),
                 total(sure_sum / allowed.least_sum, counts),
                 below_quantiles((weights * (logits > logit)).sum(1, true),
                                 (weights * (logits == logit)).sum(1, true)),
                 below_quantiles(weights.cumsum(1).gather(1, tokens) - own, own)})
            .cpu();
    for (size_t i = 0; i < sums_.size(); ++i) sums_[i] += found.const_data_ptr<double>()[i];
  }

  Finding judge() const {
    const auto [rows, sure, least_sure, most_sure] =
        std::to_array({sums_[0], sums_[1], sums_[2], sums_[3]});
    Finding worst;
    const auto test = [&](double seen, double expected, double count, const std::string& where) {
      const double excess = count == 0 ? 0 : surprise(seen, expected, count);
      if (excess <= worst.excess) return;
      worst.excess = excess;
      if (excess <= 1) return;
      worst.failure = fmt::format(
          "its frequencies do not fit the distribution: {:.4g}% of {} draws are {}, where {:.4g}% "
          "should be",
          100 * seen / count, count, where, 100 * expected / count);
    };
    test(rows - sure, rows - std::max(least_sure, std::min(sure, most_sure)), rows,
         "at the filters' edge");
    for (size_t i = 0; i < ORDERS.size() * QUANTILES.size(); ++i) {
      const double quantile = QUANTILES[i % QUANTILES.size()];
      test(sums_[COUNTS + i], quantile * sure, sure,
           fmt::format("among {} tokens", ORDERS[i / QUANTILES.size()]));
    }
    return worst;
  }

 private:
  static constexpr size_t COUNTS = 4;
  std::array<double, COUNTS + ORDERS.size() * QUANTILES.size()> sums_ = {};
};

}  // namespace

Finding check_tokens(const Call& call, const at::Tensor& tokens, int64_t rows) {
  const int64_t vocabulary = call.logits.size(1);
  if (vocabulary == 0) {
    if ((tokens == sampling::NO_TOKEN).all().item<bool>()) return {};
    return {"it draws from a vocabulary of no tokens", INFINITY};
  }
  Frequencies frequencies;
  for (int64_t first = 0; first < tokens.size(0); first += rows) {
    const auto some = [&](const at::Tensor& all) { return all.slice(0, first, first + rows); };
    // The kernels take the settings in f32.
    const auto real = [&](sampling::Setting setting) {
      return some(call.column(setting, at::kFloat)).to(at::kDouble);
    };
    const at::Tensor logits = some(call.logits).to(at::kDouble).contiguous();
    const Allowed allowed(
        logits, {real(sampling::TEMPERATURE), some(call.column(sampling::TOP_K, at::kLong)),
                 real(sampling::TOP_P), real(sampling::MIN_P)});
    const at::Tensor given = some(tokens).unsqueeze(1);
    const at::Tensor drawn = given.clamp(0, vocabulary - 1);
    const at::Tensor is_wrong =
        at::where(allowed.has_distribution,
                  (drawn != given) | (logits.gather(1, drawn) < allowed.least_logit),
                  given != sampling::NO_TOKEN);
    if (is_wrong.any().item<bool>()) {
      const auto row = is_wrong.to(at::kByte).argmax().item<int64_t>();
      return {fmt::format("it draws a token that is not allowed: {} in row {}, where the logits "
                          "from {:.9g} up are",
                          given[row].item<int64_t>(), first + row,
                          allowed.least_logit[row].item<double>()),
              INFINITY};
    }
    frequencies.add(logits, allowed, drawn);
  }
  return frequencies.judge();
}

}  // namespace flbench::spec::of_sample
