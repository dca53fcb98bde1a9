// SPDX-License-Identifier: Apache-2.0
#include "reports/chapters/figures.h"

#include <algorithm>
#include <set>

#include "reports/counters/counter_set.h"
#include "reports/tables/metric_table.h"

namespace flbench::chapters {
namespace {

/// A resumed run has figures from fewer rounds.
void drop_stale(const Chapter& chapter, Result& result) {
  const Metrics none;
  for (const auto& [key, value] : chapter.helper(Known(none), Known(none)))
    result.metrics.erase(key);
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

}  // namespace

void add_figures(Run& run, const Catalog& catalog) {
  for (Result& result : run.results) {
    const Chapter* chapter = catalog.find(result.of.benchmark);
    if (chapter == nullptr) continue;
    drop_stale(*chapter, result);
    if (result.status != Status::Ok) continue;
    result.metrics.merge(chapter->derive(result.metrics, baseline_of(run, result)));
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
