// SPDX-License-Identifier: Apache-2.0
#include "reports/sets/export_choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace flbench::sets {

std::vector<GradedSet> sets_to_export(const Run& run, const std::set<std::string_view>& formats,
                                      std::string_view what) {
  std::vector<GradedSet> chosen;
  for (GradedSet& set : grade(run)) {
    std::erase_if(set.problems, [&](const Problem& problem) {
      return problem.any == nullptr || !formats.contains(format_of(*problem.any));
    });
    if (set.problems.empty()) continue;
    if (chosen.empty() || chosen.back().device != set.device) {
      chosen.push_back(std::move(set));
    } else if (chosen.back().timer == NO_TIMER) {
      chosen.back() = std::move(set);
    }
  }
  if (!chosen.empty()) return chosen;
  throw std::invalid_argument(
      fmt::format("{} needs problems in the format {}, and the run has none; leave that flag out",
                  what, fmt::join(formats, " or ")));
}

void prefer_timer(Run& run, const std::string& timer) {
  const auto others = std::ranges::stable_partition(
      run.results, [&](const Result& result) { return result.of.timer == timer; });
  if (others.size() < run.results.size()) return;
  std::set<std::string> timers;
  for (const Result& result : run.results) timers.insert(result.of.timer);
  throw std::invalid_argument(
      fmt::format("no result has the timer '{}'; the run has: {}", timer, fmt::join(timers, ", ")));
}

void keep_level(Run& run, int64_t level) {
  std::erase_if(run.results, [&](const Result& result) {
    return index_in(problem_of(result), "level").value_or(level) != level;
  });
  for (Result& result : run.results) {
    if (format_of(result) == KERNELBENCH) result.extra["problem"]["level"] = level;
  }
}

}  // namespace flbench::sets
