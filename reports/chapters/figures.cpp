// SPDX-License-Identifier: Apache-2.0
#include "reports/chapters/figures.h"

#include <algorithm>
#include <set>

#include "reports/counters/counter_set.h"
#include "reports/tables/metric_table.h"

namespace flbench::chapters {
namespace {

constexpr const char* JUDGED_BY = "judged_by";
constexpr const char* GAIN = "optimization.gain";

/// A resumed run has figures from fewer rounds.
void drop_stale(const Chapter& chapter, Result& result) {
  const Metrics none;
  for (const auto& [key, value] : chapter.helper(Known(none), Known(none)))
    result.metrics.erase(key);
  result.metrics.erase(GAIN);
}

/// Empty if either is disturbed, so that no figure relates their times.
Metrics baseline_of(const Run& run, const Result& own) {
  for (const Result& result : run.results) {
    if (result.of != own.of || result.variant != "baseline" || result.status != Status::Ok)
      continue;
    if (!result.is_disturbed() && !own.is_disturbed()) return result.metrics;
  }
  return {};
}

/// How many times better than the baseline's is the figure that the chapter is judged by.
void add_gain(const Chapter& chapter, Metrics baseline, Result& result, Run& run) {
  const std::string_view key = chapter.judged_by;
  result.extra[JUDGED_BY] = key;
  if (result.variant == "baseline") return;
  baseline.merge(chapter.derive(baseline, baseline));
  const double ratio = Known(result.metrics)[key] / Known(baseline)[key];
  if (!std::isnormal(ratio)) return;
  const Figure& figure = *std::ranges::find(chapter.figures, key, &Figure::key);
  result.metrics[GAIN] = figure.better == std::string_view("higher") ? ratio : 1 / ratio;
  run.metric_info[GAIN] = {"", "higher", "derived"};
}

}  // namespace

void add_figures(Run& run, const Catalog& catalog) {
  for (Result& result : run.results) {
    const Chapter* chapter = catalog.find(result.of.benchmark);
    if (chapter == nullptr) continue;
    drop_stale(*chapter, result);
    if (result.status != Status::Ok) continue;
    result.metrics.merge(chapter->derive(result.metrics, baseline_of(run, result)));
    if (chapter->judged_by != nullptr) add_gain(*chapter, baseline_of(run, result), result, run);
    for (const Figure& figure : chapter->figures) {
      if (result.metrics.contains(figure.key)) run.metric_info[figure.key] = figure.info();
    }
  }
}

std::string figure_report(const Run& run, const Catalog& catalog) {
  std::string text;
  for (auto first = run.results.begin(); first != run.results.end();) {
    const auto last = std::find_if(first, run.results.end(),
                                   [&](const Result& result) { return result.of != first->of; });
    std::vector<std::string> keys;
    if (const Chapter* chapter = catalog.find(first->of.benchmark)) {
      for (const Figure& figure : chapter->figures) keys.emplace_back(figure.key);
      keys.emplace_back(GAIN);
    }
    std::set<std::string> counters;
    for (auto result = first; result != last; ++result) {
      for (const auto& [key, value] : result->metrics) {
        if (key.starts_with(ncu::COUNTER_CATEGORY)) counters.insert(key);
      }
    }
    keys.insert(keys.end(), counters.begin(), counters.end());
    if (const std::string table = metric_table({first, last}, keys); !table.empty())
      text += "\n" + table;
    first = last;
  }
  return text;
}

}  // namespace flbench::chapters
