// SPDX-License-Identifier: Apache-2.0
#include "metrics/launches.h"

#include <algorithm>
#include <map>

namespace flbench::metrics {
namespace {

using Period = std::pair<uint64_t, uint64_t>;

/// The length of their union.
uint64_t covered_ns(std::vector<Period> periods) {
  std::ranges::sort(periods);
  uint64_t total = 0;
  uint64_t reached = 0;
  for (const auto& [start, end] : periods) {
    if (end <= std::max(start, reached)) continue;
    total += end - std::max(start, reached);
    reached = end;
  }
  return total;
}

}  // namespace

double device_time_us(std::span<const Activity> activities, uint64_t stall_end_ns) {
  std::vector<Period> periods;
  Period after_stall{UINT64_MAX, 0};
  for (const Activity& activity : activities) {
    periods.emplace_back(activity.start_ns, activity.end_ns);
    if (activity.end_ns <= stall_end_ns) continue;
    after_stall = {std::min(after_stall.first, std::max(activity.start_ns, stall_end_ns)),
                   std::max(after_stall.second, activity.end_ns)};
  }
  periods.push_back(after_stall);
  return static_cast<double>(covered_ns(std::move(periods))) / 1e3;
}

std::optional<double> own_share_pct(std::span<const Activity> activities) {
  std::vector<Period> all;
  std::vector<Period> foreign;
  for (const Activity& activity : activities) {
    all.emplace_back(activity.start_ns, activity.end_ns);
    if (!activity.is_own) foreign.push_back(all.back());
  }
  const uint64_t busy = covered_ns(std::move(all));
  if (busy == 0) return std::nullopt;
  const uint64_t own = busy - covered_ns(std::move(foreign));
  return 100 * static_cast<double>(own) / static_cast<double>(busy);
}

std::vector<Launches> launches_by_kernel(std::span<const Activity> activities) {
  std::map<std::pair<std::string, bool>, std::pair<int64_t, uint64_t>> totals;
  for (const Activity& activity : activities) {
    auto& [count, ns] = totals[{activity.name, activity.is_own}];
    ++count;
    ns += activity.end_ns - activity.start_ns;
  }
  std::vector<Launches> all;
  all.reserve(totals.size());
  for (const auto& [kernel, total] : totals) {
    all.push_back(
        {kernel.first, total.first, static_cast<double>(total.second) / 1e3, kernel.second});
  }
  std::ranges::stable_sort(all, std::greater(), &Launches::us);
  return all;
}

}  // namespace flbench::metrics
