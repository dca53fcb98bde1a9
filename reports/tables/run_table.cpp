// SPDX-License-Identifier: Apache-2.0
#include "reports/tables/run_table.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "metrics/derived.h"
#include "reports/tables/table.h"
#include "support/text.h"

namespace flbench {
namespace {

using metrics::find;

constexpr std::string_view OWN_SHARE_KEY = "launch.own_share_pct";

std::string cell(const Result& result, std::string_view key, std::string_view format) {
  const auto value = find(result.metrics, key);
  return value ? fmt::format(fmt::runtime(format), *value) : "";
}

/// Rounded down, so that 100% means all of it.
std::string own_share(std::optional<double> pct) {
  return pct ? fmt::format("{:.0f}%", std::floor(*pct)) : "";
}

std::string rate(const Result& result) {
  const bool in_flops = find(result.metrics, "roofline.is_compute_bound") == 1 ||
                        !result.metrics.contains("roofline.achieved_gbps");
  const auto value =
      find(result.metrics, in_flops ? "roofline.achieved_tflops" : "roofline.achieved_gbps");
  return value ? figure(*value) + (in_flops ? " TFLOP/s" : " GB/s") : "";
}

std::string speedup(const Result& result, const std::string& key, bool& any_uncertain) {
  const auto value = find(result.metrics, key);
  if (!value) return "";
  const bool uncertain = find(result.metrics, key + "_low").value_or(0) <= 1 &&
                         find(result.metrics, key + "_high").value_or(1) >= 1;
  any_uncertain |= uncertain;
  return fmt::format("{}{:.2f}x", uncertain ? "~" : "", *value);
}

std::string first_variant(const Run& run) {
  std::set<std::string> names;
  for (const Result& result : run.results) names.insert(result.versus());
  names.erase("");
  return names.size() == 1 ? *names.begin() : "first";
}

std::string heading(const Run& run) {
  const auto field = [&](const char* name) { return run.field({}, name); };
  const std::string threads =
      field("platform") == "cpu" ? ", " + field("threads") + " threads" : "";
  return text::printable(fmt::format("{}{}, torch {}", field("device"), threads, field("torch"))) +
         "\n";
}

std::string name_line(const Result& result) {
  return text::printable(describe(result.of) + ", " + result.variant);
}

std::string reasons(const Run& run) {
  std::string lines;
  for (const Result& result : run.results) {
    if (result.status == Status::Ok) continue;
    lines += fmt::format("{}: {}: {}\n", name_of(result.status), name_line(result),
                         text::printable(result.reason));
    if (!result.replay.empty()) lines += "  replay: " + text::printable(result.replay) + "\n";
  }
  return lines.empty() ? "" : "\n" + lines;
}

/// A warning that many results share is shown once.
std::string warnings(const Run& run) {
  std::map<std::string, std::pair<std::string, int>> by_subject;
  for (const Result& result : run.results) {
    for (const std::string& warning : result.warnings) {
      auto& [first, count] = by_subject[warning.substr(0, warning.find(':'))];
      if (count++ == 0) first = name_line(result) + ": " + text::printable(warning);
    }
  }
  std::string lines;
  for (const auto& [subject, seen] : by_subject) {
    const std::string more = seen.second > 1 ? fmt::format(" (and {} more)", seen.second - 1) : "";
    lines += fmt::format("warning: {}{}\n", seen.first, more);
  }
  return lines.empty() ? "" : "\n" + lines;
}

}  // namespace

std::string timing_report(const Run& run) {
  Table table{{{"case"},
               {"variant"},
               {"median us", Table::Right},
               {"spread", Table::Right},
               {"rate", Table::Right},
               {"ceiling", Table::Right},
               {"error", Table::Right},
               {"own kernels", Table::Right},
               {"vs baseline", Table::Right},
               {"vs stock", Table::Right},
               {"vs " + first_variant(run), Table::Right}}};
  bool any_uncertain = false;
  const Case* previous = nullptr;
  for (const Result& result : run.results) {
    const auto median = find(result.metrics, "time.median_us");
    const std::string mark = result.is_disturbed() ? "!" : "";
    table.rows.push_back({previous != nullptr && *previous == result.of ? "" : describe(result.of),
                          result.variant,
                          median ? mark + figure(*median) : std::string(name_of(result.status)),
                          cell(result, "time.spread_pct", "{:.1f}%"), rate(result),
                          cell(result, "roofline.efficiency_pct", "{:.0f}%"),
                          cell(result, "accuracy.rel_rms_error", "{:.1e}"),
                          own_share(find(result.metrics, OWN_SHARE_KEY)),
                          speedup(result, "optimization.speedup", any_uncertain),
                          speedup(result, "optimization.speedup_vs_stock", any_uncertain),
                          speedup(result, "optimization.speedup_vs_first", any_uncertain)});
    previous = &result.of;
  }
  return heading(run) + table.text() +
         (any_uncertain ? "~ within noise of no difference (95% interval); more --rounds may tell\n"
                        : "") +
         (std::ranges::any_of(run.results, &Result::is_disturbed)
              ? "! disturbed by other programs, so probably too long\n"
              : "") +
         reasons(run) + warnings(run);
}

std::string verification_report(const Run& run) {
  struct Tally {
    int ok = 0;
    int skipped = 0;
    int failed = 0;
    double worst_pct = 0;
    std::optional<double> least_own_pct;
  };
  std::map<std::pair<std::string, std::string>, Tally> tallies;
  for (const Result& result : run.results) {
    Tally& tally = tallies[{result.of.benchmark, result.variant}];
    ++(result.status == Status::Ok ? tally.ok
       : is_failure(result.status) ? tally.failed
                                   : tally.skipped);
    if (const auto own = find(result.metrics, OWN_SHARE_KEY))
      tally.least_own_pct = std::min(*own, tally.least_own_pct.value_or(*own));
    if (result.status != Status::Ok) continue;
    tally.worst_pct =
        std::max(tally.worst_pct, find(result.metrics, "accuracy.tolerance_used_pct").value_or(0));
  }
  Table table{{{"benchmark"},
               {"variant"},
               {"ok", Table::Right},
               {"skipped", Table::Right},
               {"not ok", Table::Right},
               {"most tolerance used", Table::Right},
               {"least in own kernels", Table::Right}}};
  for (const auto& [name, tally] : tallies) {
    table.rows.push_back({name.first, name.second, std::to_string(tally.ok),
                          std::to_string(tally.skipped), std::to_string(tally.failed),
                          tally.ok > 0 ? fmt::format("{:.0f}%", tally.worst_pct) : "",
                          own_share(tally.least_own_pct)});
  }
  return heading(run) + table.text() + reasons(run) + warnings(run);
}

}  // namespace flbench
