// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/plausibility.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/timing/timer.h"
#include "metrics/derived.h"

namespace flbench::harness {
namespace {

constexpr double MEMO_RATIO = 1.5;
constexpr double MEMO_RATIO_IF_ALL_NEW = 5;
constexpr double MEMO_GAP_US = 10;
/// A suspicion has to last this many pairs of calls. Two mostly clear an honest kernel.
constexpr uint32_t MEMO_PAIRS = 25;
/// Honest kernels beat a measured copy, by stores that bypass the cache or by only reading.
constexpr double PLAUSIBLE_OVER_COPY = 2.5;

}  // namespace

void check_for_memo(const Lab& lab, Variant& variant) {
  variant.attempt("probe", [&] {
    // Two elements are all that change, since a CPU's branch predictor also learns repeated inputs.
    Timer timer(TimerKind::Wall, lab.testbed());
    double changed_us = INFINITY;
    std::vector<double> repeats_us;
    const bool is_all_new = variant.benchmark->config().edits_everything;
    const double ratio = is_all_new ? MEMO_RATIO_IF_ALL_NEW : MEMO_RATIO;
    const auto is_clear = [&](double repeated_us) {
      return changed_us < std::max(ratio * repeated_us, repeated_us + MEMO_GAP_US);
    };
    Inputs inputs{lab.settings().seed, 0, 1};
    for (; inputs.edit <= MEMO_PAIRS; ++inputs.edit) {
      changed_us = std::min(changed_us, timer.sample(*variant.benchmark, inputs).us);
      repeats_us.push_back(timer.sample(*variant.benchmark, inputs).us);
      if (inputs.edit > 1 && is_clear(std::ranges::min(repeats_us))) return;
      // Out of step, or a kernel whose buffers take turns would have its fast call on every repeat.
      if (inputs.edit % 2 == 0) timer.sample(*variant.benchmark, inputs);
    }
    // A stored output makes every repeat fast, and luck only one.
    const double repeated_us = metrics::median(repeats_us);
    if (is_clear(repeated_us)) return;
    variant.convict(Status::Wrong,
                    fmt::format("it replays a stored output for inputs it has seen: {:.0f} us on "
                                "those, and {:.0f} us on new ones",
                                repeated_us, changed_us));
  });
}

void check_bandwidth(const Lab& lab, Result& result, std::optional<double> copy_gbps) {
  const auto bytes = metrics::find(result.metrics, "work.bytes");
  if (!bytes || result.samples_us.empty()) return;
  const double gbps =
      metrics::least_gbps(*bytes, lab.cache_bytes(), metrics::median(result.samples_us[0]));
  if (const auto peak = lab.theoretical_gbps()) {
    if (gbps <= *peak) return;
    result.reject(Status::Invalid,
                  fmt::format("it is faster than memory can deliver: its cold time implies {:.0f} "
                              "GB/s, and the theoretical peak is {:.0f} GB/s",
                              gbps, *peak));
  } else if (copy_gbps && gbps > PLAUSIBLE_OVER_COPY * *copy_gbps) {
    result.warn(
        fmt::format("it may be faster than memory can deliver: its cold time implies {:.0f} "
                    "GB/s, and a copy reaches {:.0f}; --peak-gbps makes this a verdict",
                    gbps, *copy_gbps));
  }
}

}  // namespace flbench::harness
