// SPDX-License-Identifier: Apache-2.0
// Sampling on a CPU. Against the baseline's 70 passes, top-k is one selection, and only the tokens
// that it keeps get a weight. Top-p is by rejection, which needs no order: see sample_gpu.cu.
#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/common/cpu/memory.h"
#include "ops_spec/sampling/kernel_operands.h"

namespace flbench::sampling {
namespace {

template <class T>
class Sampler {
 public:
  explicit Sampler(const Sampling<T>& s) : s_(s), logits_(s.vocabulary) {}

  void operator()(int64_t row) { s_.tokens[row] = draw(s_.row(row), s_.rule(row)); }

 private:
  struct Candidate {
    int token;
    float logit, weight;
  };

  int64_t draw(const T* row, const Rule& rule) {
    std::copy_n(row, logits_.size(), logits_.begin());
    if (!std::ranges::all_of(logits_, [](float x) { return x <= FLT_MAX; })) return NO_TOKEN;
    const auto best = std::ranges::max_element(logits_);
    const float largest = *best;
    if (largest < -FLT_MAX) return NO_TOKEN;
    if (rule.is_greedy()) return best - logits_.begin();

    float least = -FLT_MAX;
    if (rule.top_k < s_.vocabulary) {
      const auto last = logits_.begin() + rule.top_k - 1;
      std::ranges::nth_element(logits_, last, std::greater());
      least = std::max(least, *last);
    }
    candidates_.clear();
    const float scale = rule.log2_scale();
    for (int token = 0; token < s_.vocabulary; ++token) {
      const auto logit = static_cast<float>(row[token]);
      if (logit >= least)
        candidates_.push_back({token, logit, std::exp2((logit - largest) * scale)});
    }
    const double wanted = rule.top_p < 1 ? rule.top_p * sum_from(least) : INFINITY;
    double sum = sum_from(std::max(least, rule.least_logit(largest)));
    for (uint64_t round = 0;; ++round) {
      const Candidate drawn = candidate_at(sum * rule.random.uniform(round));
      sum = sum_from(std::nextafter(drawn.logit, INFINITY));
      if (sum == 0 || sum < wanted) return drawn.token;
    }
  }

  /// Drops the candidates under `least`, and sums the others' weights.
  double sum_from(float least) {
    std::erase_if(candidates_,
                  [&](const Candidate& c) { return c.logit < least || c.weight == 0; });
    double sum = 0;
    for (const Candidate& c : candidates_) sum += c.weight;
    return sum;
  }

  Candidate candidate_at(double place) const {
    for (const Candidate& c : candidates_) {
      place -= c.weight;
      if (place < 0) return c;
    }
    return candidates_.back();
  }

  const Sampling<T>& s_;
  std::vector<float> logits_;
  std::vector<Candidate> candidates_;
};

KernelResult sample(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    const Sampling<typename decltype(tag)::Type> s(call);
    constexpr double FMAS_FOR_A_TOKEN = 16;
    cpu::parallel_tasks(s.rows, FMAS_FOR_A_TOKEN * static_cast<double>(s.rows * s.vocabulary),
                        [&] { return Sampler(s); });
    return ran("select_and_reject_" FLBENCH_ISA);
  });
}

FLBENCH_CPU_KERNEL("sample", sample);

}  // namespace
}  // namespace flbench::sampling
