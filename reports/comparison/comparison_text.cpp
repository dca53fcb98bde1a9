// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "reports/comparison/comparison_output.h"
#include "reports/tables/table.h"
#include "support/text.h"

namespace flbench {
namespace {

struct Section {
  std::string title;
  Table table;
  size_t hidden = 0;
};

Section times(const Comparison& comparison, size_t shown) {
  Table table{{{"verdict"},
               {"case"},
               {"baseline us", Table::Right},
               {"candidate us", Table::Right},
               {"ratio", Table::Right},
               {"interval", Table::Right},
               {"note"}}};
  for (const CaseChange& change : std::span(comparison.cases).first(shown)) {
    const auto& time = change.time;
    table.rows.push_back(
        {std::string(name_of(change.outcome)), change.pair.name(),
         time ? figure(change.before_us) : "", time ? figure(change.after_us) : "",
         time ? fmt::format("{:.3f}", time->ratio) : "",
         time ? fmt::format("{:.3f} to {:.3f}", time->interval.low, time->interval.high) : "",
         fmt::format("{}", fmt::join(change.notes, "; "))});
  }
  return {"Times, worst first", std::move(table), comparison.cases.size() - shown};
}

/// The table of times covers time.*, and a speedup's bounds say nothing alone.
bool is_worth_showing(const MetricChange& metric) {
  if (metric.is_regression) return true;
  if (metric.kind == MetricChange::Same || metric.kind == MetricChange::Unsure) return false;
  if (metric.key == RAW_BYTES && metric.kind == MetricChange::OneSided) return false;
  return !metric.key.starts_with("time.") && !metric.key.ends_with("_low") &&
         !metric.key.ends_with("_high");
}

Section other_metrics(const Comparison& comparison, size_t shown, bool all) {
  Table table{{{"verdict"},
               {"case"},
               {"metric"},
               {"baseline", Table::Right},
               {"candidate", Table::Right},
               {"change", Table::Right},
               {"note"}}};
  for (const CaseChange& change : std::span(comparison.cases).first(shown)) {
    for (const MetricChange& metric : change.metrics) {
      if (!all && !is_worth_showing(metric)) continue;
      const double before = metric.before.value_or(NAN);
      const double percent = 100 * (metric.after.value_or(NAN) - before) / std::abs(before);
      table.rows.push_back({std::string(name_of(metric.kind)), change.pair.name(),
                            std::string(metric.key), metric.before ? figure(*metric.before) : "-",
                            metric.after ? figure(*metric.after) : "-",
                            std::isfinite(percent) ? fmt::format("{:+.1f}%", percent) : "",
                            metric.is_regression ? "fails the gate" : ""});
    }
  }
  return {all ? "Metrics" : "Other metrics that moved", std::move(table)};
}

Section one_sided_section(std::string title, const std::vector<ResultPair>& pairs, size_t top) {
  Section section{std::move(title), {{{"case"}, {"status"}, {"reason"}}}};
  for (const ResultPair& pair : pairs) {
    const Result& result = pair.either();
    if (section.table.rows.size() >= top && !is_failure(result.status)) {
      ++section.hidden;
    } else {
      section.table.rows.push_back(
          {pair.name(), std::string(name_of(result.status)), result.reason});
    }
  }
  return section;
}

std::vector<Section> sections(const Comparison& comparison, const ComparisonView& view) {
  const size_t shown = std::min(view.top, comparison.cases.size());
  Table environment{{{"field"}, {"baseline"}, {"candidate"}}};
  for (const EnvironmentChange& change : comparison.environment) {
    environment.rows.push_back({change.field, change.before, change.after});
  }
  std::vector<Section> all;
  all.push_back(times(comparison, shown));
  all.push_back(other_metrics(comparison, shown, view.all_metrics));
  all.push_back(one_sided_section("Only in the baseline", comparison.missing, view.top));
  all.push_back(one_sided_section("Only in the candidate", comparison.added, view.top));
  all.push_back({"Environment", std::move(environment)});
  std::erase_if(all, [](const Section& section) { return section.table.rows.empty(); });
  return all;
}

std::vector<std::string> summary(const Comparison& comparison) {
  std::vector<std::string> counts;
  for (const auto& [outcome, count] : count_outcomes(comparison)) {
    counts.push_back(fmt::format("{} {}", count, name_of(outcome)));
  }
  std::vector<std::string> lines;
  if (!counts.empty()) lines.push_back(fmt::format("Cases: {}", fmt::join(counts, ", ")));
  if (comparison.geometric_mean) {
    lines.push_back(fmt::format("Geometric mean of candidate / baseline time: {:.3f}",
                                *comparison.geometric_mean));
  }
  for (const std::string& note : comparison.notes) lines.push_back("Note: " + note);
  return lines;
}

std::string verdict(const Comparison& comparison) {
  if (comparison.exit_status == EXIT_FINE) {
    if (!comparison.ruled_out) return "PASS: no regression; no case was timed";
    constexpr double ROUNDING = 1e-9;
    return fmt::format("PASS: no regression; a slowdown over {:g}% is ruled out in every case",
                       std::ceil(100 * *comparison.ruled_out - ROUNDING));
  }
  return fmt::format("{}: {}",
                     comparison.exit_status == EXIT_REGRESSION ? "FAIL" : "CANNOT COMPARE",
                     fmt::join(comparison.causes, ". Also, "));
}

std::string hidden_note(const Section& section) {
  return section.hidden > 0 ? fmt::format("and {} more\n", section.hidden) : "";
}

}  // namespace

std::map<Outcome, size_t> count_outcomes(const Comparison& comparison) {
  std::map<Outcome, size_t> counts;
  for (const CaseChange& change : comparison.cases) ++counts[change.outcome];
  return counts;
}

std::string comparison_text(const Comparison& comparison, const ComparisonView& view) {
  std::string result;
  for (const Section& section : sections(comparison, view)) {
    result += section.title + "\n" + section.table.text() + hidden_note(section) + "\n";
  }
  for (const std::string& line : summary(comparison)) result += line + "\n";
  return result + verdict(comparison) + "\n";
}

std::string comparison_markdown(const Comparison& comparison, const ComparisonView& view) {
  std::string result = "### " + text::markdown(verdict(comparison)) + "\n\n";
  for (const std::string& line : summary(comparison)) result += "- " + text::markdown(line) + "\n";
  for (const Section& section : sections(comparison, view)) {
    result += "\n#### " + section.title + "\n\n" + section.table.markdown();
    if (section.hidden > 0) result += "\n" + hidden_note(section);
  }
  return result;
}

}  // namespace flbench
