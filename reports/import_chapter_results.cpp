// SPDX-License-Identifier: Apache-2.0
#include "metrics/derived.h"
#include "reports/importers.h"
#include "reports/json_fields.h"

namespace flbench {
namespace {

void add_metrics(Result& result, const Json& row, const char* name) {
  for (const auto& [key, value] : fields::object(row, name).items()) {
    if (!value.is_number()) continue;
    result.metrics[key.find('.') == std::string::npos ? "custom." + key : key] = value;
  }
}

bool add_time(Result& result, const Json& row, const char* name) {
  const double milliseconds = fields::number(row, name).value_or(0);
  if (milliseconds == 0) return false;
  result.samples_us = {{fields::positive_time(milliseconds * 1e3, name)}};
  result.metrics.merge(metrics::time_metrics(result.samples_us));
  return true;
}

void reject_as_stated(Result& result, const Json& row) {
  const std::string status = fields::text(row, "status");
  const std::string error = fields::text(row, "error");
  result.reject(status.starts_with("skip") ? Status::Skipped : Status::Failed,
                error.empty() ? "it has the status '" + status + "' and no valid time" : error);
}

void add_example(const std::string& chapter, const Json& row, Run& run) {
  // Examples share names, so the baseline's file is part of the identity.
  const Case of{chapter + "/" + fields::required_text(row, "example"),
                {{"baseline", fields::text(row, "baseline_file")}}};
  Result baseline{.of = of, .variant = "baseline"};
  add_metrics(baseline, row, "baseline_custom_metrics");
  if (!add_time(baseline, row, "baseline_time_ms")) reject_as_stated(baseline, row);
  run.results.push_back(baseline);

  for (const Json& attempt : fields::list(row, "optimizations")) {
    Result result{.of = of, .variant = fields::text(attempt, "file")};
    if (result.variant.empty()) result.variant = fields::required_text(attempt, "technique");
    add_metrics(result, attempt, "custom_metrics");
    const std::string status = fields::text(attempt, "status");
    const bool succeeded = status.empty() || status == "success" || status == "succeeded";
    if (!succeeded || !add_time(result, attempt, "time_ms")) {
      reject_as_stated(result, attempt);
    } else if (baseline.status == Status::Ok) {
      result.metrics["optimization.speedup"] = baseline.samples_us[0][0] / result.samples_us[0][0];
    }
    run.results.push_back(std::move(result));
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
