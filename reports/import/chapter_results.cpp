// SPDX-License-Identifier: Apache-2.0
#include "metrics/derived.h"
#include "reports/import/importers.h"
#include "reports/import/json_fields.h"

namespace flbench {
namespace {

void add_metrics(Result& result, const Json& row, const char* name) {
  for (const auto& [key, value] : fields::object(row, name).items()) {
    if (!value.is_number()) continue;
    result.metrics[key.find('.') == std::string::npos ? "custom." + key : key] = value;
  }
}

void add_time(Result& result, const Json& row, const char* name) {
  const double milliseconds = fields::number(row, name).value_or(0);
  if (milliseconds == 0) {
    result.extra[LACKS] = name;
    return;
  }
  result.samples_us = {{fields::positive_time(milliseconds * 1e3, name)}};
  result.metrics.merge(metrics::time_metrics(result.samples_us));
}

void add_memory(Result& result, std::optional<double> mib) {
  if (mib) result.metrics["memory.peak_bytes"] = *mib * (1 << 20);
}

/// From the baseline's memory, for a row that gives only the share of it that was saved.
std::optional<double> memory_after_saving(const Json& row, std::optional<double> percent) {
  const std::optional<double> whole = fields::number(row, "baseline_memory_mb");
  return whole && percent ? std::optional(*whole * (1 - *percent / 100)) : std::nullopt;
}

bool has_succeeded(const Json& row) {
  const std::string status = fields::text(row, "status");
  return status.empty() || status == "success" || status == "succeeded";
}

void reject_as_stated(Result& result, const Json& row) {
  const std::string status = fields::text(row, "status");
  const std::string error = fields::text(row, "error");
  result.reject(status.starts_with("skip") ? Status::Skipped : Status::Failed,
                error.empty() ? "it has the status '" + status + "'" : error);
}

Result read_attempt(const Case& of, const Json& row, const Json& attempt) {
  Result result{.of = of, .variant = fields::text(attempt, "file")};
  if (result.variant.empty()) result.variant = fields::required_text(attempt, "technique");
  add_metrics(result, attempt, "custom_metrics");
  add_time(result, attempt, "time_ms");
  if (fields::list(row, "optimizations").size() == 1 &&
      fields::text(row, "optimization_goal") == "memory")
    add_memory(result, memory_after_saving(row, fields::number(row, "best_memory_savings_pct")));
  add_memory(result, memory_after_saving(row, fields::number(attempt, "memory_savings_pct")));
  add_memory(result, fields::number(attempt, "memory_mb"));
  if (!has_succeeded(attempt)) {
    reject_as_stated(result, attempt);
  } else if (fields::text(row, "status") == "failed_verification") {
    reject_as_stated(result, row);
  }
  return result;
}

/// For a row that keeps only a summary of its optimizations.
Result read_best(const Result& baseline, const Json& row) {
  Result best{.of = baseline.of, .variant = "best"};
  const double speedup = fields::number(row, "best_speedup").value_or(0);
  const double milliseconds = fields::number(row, "baseline_time_ms").value_or(0);
  add_time(best, {{"best_speedup", speedup > 0 ? milliseconds / speedup : 0}}, "best_speedup");
  add_memory(best, memory_after_saving(row, fields::number(row, "best_memory_savings_pct")));
  if (!has_succeeded(row)) reject_as_stated(best, row);
  return best;
}

void add_example(const std::string& chapter, const Json& row, Run& run) {
  // Examples share names, so the baseline's file is part of the identity.
  const Case of{chapter + "/" + fields::required_text(row, "example"),
                {{"baseline", fields::text(row, "baseline_file")}}};
  Result baseline{.of = of, .variant = "baseline"};
  add_metrics(baseline, row, "baseline_custom_metrics");
  add_memory(baseline, fields::number(row, "baseline_memory_mb"));
  add_time(baseline, row, "baseline_time_ms");
  if (baseline.samples_us.empty() && !has_succeeded(row)) reject_as_stated(baseline, row);
  run.results.push_back(baseline);

  if (!row.contains("optimizations") && row.contains("best_speedup"))
    run.results.push_back(read_best(baseline, row));
  for (const Json& attempt : fields::list(row, "optimizations")) {
    Result& result = run.results.emplace_back(read_attempt(of, row, attempt));
    if (result.samples_us.empty() || baseline.samples_us.empty()) continue;
    result.metrics["optimization.speedup"] = baseline.samples_us[0][0] / result.samples_us[0][0];
  }
}

}  // namespace

Run import_chapter_results(const Json& json) {
  Run run;
  for (const Json& chapter : fields::list(json, "results")) {
    for (const Json& row : fields::list(chapter, "benchmarks")) {
      add_example(fields::required_text(chapter, "chapter"), row, run);
    }
  }
  return run;
}

}  // namespace flbench
