// SPDX-License-Identifier: Apache-2.0
#include "reports/sets/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "reports/sets/score.h"
#include "reports/tables/table.h"
#include "support/text.h"

namespace flbench::sets {
namespace {

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// A tie rounds up, as it does on the report page.
std::string as_percent(double share) {
  return fmt::format("{:.1f}%", std::round(1000 * share) / 10);
}

/// "3 ok, 4 wrong (3 values, 1 shape), 1 failed (compile)"
std::string verdict_list(const std::vector<VerdictCount>& counts) {
  std::vector<std::string> parts;
  std::set<std::string> listed;
  for (const VerdictCount& first : counts) {
    if (!listed.insert(first.verdict).second) continue;
    size_t total = 0;
    std::vector<std::string> causes;
    for (const auto& [verdict, cause, solutions] : counts) {
      if (verdict != first.verdict) continue;
      total += solutions;
      if (!cause.empty()) causes.push_back(fmt::format("{} {}", solutions, cause));
    }
    if (causes.size() == 1 && total == first.solutions) causes = {first.cause};
    parts.push_back(fmt::format("{} {}", total, first.verdict));
    if (!causes.empty()) parts.back() += fmt::format(" ({})", fmt::join(causes, ", "));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string agreement(const Score& figures) {
  if (figures.judged_by_set == 0) return "";
  if (figures.only_set_passes + figures.only_set_rejects == 0) {
    return fmt::format("The set's own tolerance agrees on the {} that it judged.",
                       counted(figures.judged_by_set, "solution"));
  }
  return fmt::format(
      "The set's own tolerance passes {} that flbench rejects, and rejects {} that flbench passes.",
      counted(figures.only_set_passes, "solution"), figures.only_set_rejects);
}

std::string fast_p_table(const Score& figures) {
  Table table{{{"p"}}};
  const bool has_choice = figures.most_solutions > 1;
  std::vector<std::string> mean = {has_choice ? "fast_p, mean" : "fast_p"};
  std::vector<std::string> best = {fmt::format("fast_p, best of {}", figures.most_solutions)};
  for (const FastP& point : figures.fast_p) {
    table.columns.push_back({fmt::to_string(point.p), Table::Right});
    mean.push_back(as_percent(point.mean));
    best.push_back(as_percent(point.best));
  }
  table.rows = {mean};
  if (has_choice) table.rows.push_back(best);
  return table.text();
}

/// For a set of one problem, where shares of the problems would say little.
std::string best_speedup(const Problem& problem, size_t correct) {
  const auto best = std::ranges::max_element(problem.solutions, {}, &Solution::speedup);
  if (best == problem.solutions.end() || !best->speedup) return "";
  return fmt::format(
      " {}{}{} has a speedup of {:.2f}x over stock{}.", correct > 1 ? "The fastest, " : "",
      best->name, correct > 1 ? "," : "", best->speedup.value_or(0),
      problem.case_count > 1 ? fmt::format(" (geometric mean of {} cases)", problem.case_count)
                             : "");
}

std::string report_of(const Run& run, const GradedSet& set, const std::string& setting) {
  const Score figures = score(run, set);
  const bool is_single = set.problems.size() == 1;
  std::string lines;
  const auto add = [&](const std::string& line) {
    if (!line.empty()) lines += text::printable(line) + "\n";
  };
  const std::string subject =
      (is_single ? set.problems[0].name : counted(set.problems.size(), "problem")) + setting;
  if (figures.solutions == 0) {
    const auto is_ok = [](const Result* stock) { return stock->status == Status::Ok; };
    const auto passing = std::ranges::count_if(set.problems, [&](const Problem& problem) {
      return problem.stock.size() == problem.case_count &&
             std::ranges::all_of(problem.stock, is_ok);
    });
    add(fmt::format("{}, no solutions: stock is ok on {} of {}.", subject, passing,
                    set.problems.size()));
  } else {
    add(fmt::format("{}, {}: {}.{}", subject, counted(figures.solutions, "solution"),
                    verdict_list(figures.verdicts),
                    is_single ? best_speedup(set.problems[0], figures.correct) : ""));
    add(agreement(figures));
    if (!is_single) lines += fast_p_table(figures);
  }
  for (const std::string& caveat : figures.caveats) add(caveat);
  return lines;
}

}  // namespace
}  // namespace flbench::sets

namespace flbench {

std::string set_report(const Run& run) {
  const std::vector<sets::GradedSet> all = sets::grade(run);
  std::string report;
  for (const sets::GradedSet& set : all) {
    std::string setting;
    if (all.front().device != all.back().device) setting += " on " + set.device;
    if (all.size() > 1) setting += fmt::format(" (timer {})", set.timer);
    if (!report.empty() && set.problems.size() > 1) report += "\n";
    report += sets::report_of(run, set, setting);
  }
  return report;
}

}  // namespace flbench
