// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include <algorithm>

#include "metrics/derived.h"
#include "reports/run/workload.h"
#include "reports/tables/table.h"

namespace flbench {
namespace {

struct Saving {
  const Result* stock = nullptr;
  const Result* best = nullptr;  ///< Of the others.
  double calls = 0;

  static double time_of(const Result& result) { return result.metrics.at("time.median_us"); }
  double stock_us() const { return calls * time_of(*stock); }

  /// Nothing counts unless its whole interval is a gain.
  double saved_us() const {
    const bool is_sure =
        best != nullptr && metrics::find(best->metrics, "optimization.speedup_vs_stock_low") > 1;
    return is_sure ? stock_us() - calls * time_of(*best) : 0;
  }

  /// What a kernel at the roofline would save. For small cases, a copy of their size stands in.
  std::optional<double> possible_us() const {
    const bool is_compute_bound = metrics::find(stock->metrics, "roofline.is_compute_bound") == 1;
    const auto reached =
        metrics::find(stock->metrics, is_compute_bound ? "roofline.efficiency_pct"
                                                       : "roofline.of_same_size_copy_pct");
    if (!reached) return std::nullopt;
    return std::max(saved_us(), stock_us() * (1 - *reached / 100));
  }
};

std::vector<Saving> savings_of(const Run& run) {
  std::map<Case, Saving> by_case;
  for (const Result& result : run.results) {
    const auto calls = metrics::find(result.metrics, WORKLOAD_CALLS);
    if (!calls || !result.metrics.contains("time.median_us")) continue;
    Saving& saving = by_case[result.of];
    saving.calls = *calls;
    if (result.variant == "stock") {
      saving.stock = &result;
    } else if (saving.best == nullptr || Saving::time_of(result) < Saving::time_of(*saving.best)) {
      saving.best = &result;
    }
  }
  std::vector<Saving> all;
  for (const auto& [of, saving] : by_case) {
    if (saving.stock != nullptr) all.push_back(saving);
  }
  std::ranges::stable_sort(all, std::greater(), [](const Saving& saving) {
    return std::pair(saving.saved_us(), saving.possible_us());
  });
  return all;
}

}  // namespace

std::string workload_ranking(const Run& run) {
  Table table{{{"case"},
               {"calls", Table::Right},
               {"stock us", Table::Right},
               {"fastest"},
               {"saves us", Table::Right},
               {"at the ceiling", Table::Right}}};
  std::map<std::string, std::pair<double, double>> totals;  // spent and saved, for each timer
  for (const Saving& saving : savings_of(run)) {
    const auto possible = saving.possible_us();
    const bool saves = saving.saved_us() > 0;
    table.rows.push_back({describe(saving.stock->of), fmt::format("{}", saving.calls),
                          figure(saving.stock_us()), (saves ? saving.best : saving.stock)->variant,
                          saves ? figure(saving.saved_us()) : "0",
                          possible ? figure(*possible) : ""});
    auto& [spent, saved] = totals[saving.stock->of.timer];
    spent += saving.stock_us();
    saved += saving.saved_us();
  }
  if (table.rows.empty()) return "";
  std::string text = "\nTime that could be saved, over all calls\n" + table.text();
  for (const auto& [timer, total] : totals) {
    text += fmt::format(
        "The fastest variants save {} us of these cases' {} us ({:.0f}%, {} timer)\n",
        figure(total.second), figure(total.first), 100 * total.second / total.first, timer);
  }
  return text;
}

}  // namespace flbench
