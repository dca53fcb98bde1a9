// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include <set>

#include "metrics/derived.h"
#include "reports/importers.h"
#include "reports/json_fields.h"

namespace flbench {
namespace {

std::optional<double> time_us(const Json& row, const char* name) {
  static const std::map<std::string, double> scales = {
      {"", 1e-3}, {"ns", 1e-3}, {"us", 1}, {"ms", 1e3}, {"s", 1e6}};
  const std::string unit = fields::text(row, "time_unit");
  if (!scales.contains(unit))
    throw std::invalid_argument(fmt::format("unknown time_unit '{}'", unit));
  const double time = fields::number(row, name).value_or(0);
  if (time == 0) return std::nullopt;  // an optimized-away loop
  return fields::positive_time(time * scales.at(unit), name);
}

/// The rows of one benchmark.
struct Rows {
  Result result;
  std::vector<double> times;
  std::map<std::string, std::vector<double>> counters;
  const Json* aggregate = nullptr;  ///< The median, or else the mean.

  void add_counters(const Json& row) {
    static const std::set<std::string> bookkeeping = {"family_index", "per_family_instance_index",
                                                      "repetitions",  "repetition_index",
                                                      "threads",      "iterations",
                                                      "real_time",    "cpu_time"};
    for (const auto& [name, value] : row.items()) {
      if (value.is_number() && !bookkeeping.contains(name))
        counters["counter." + name].push_back(value);
    }
    if (const auto cpu = time_us(row, "cpu_time")) counters["time.cpu_us"].push_back(*cpu);
  }

  void add(const Json& row) {
    if (row.contains("error_occurred") && row["error_occurred"] == true) {
      result.reject(Status::Failed, fields::text(row, "error_message"));
    } else if (row.contains("skipped") && row["skipped"] == true) {
      result.reject(Status::Skipped, fields::text(row, "skip_message"));
    } else if (fields::text(row, "run_type") == "aggregate") {
      const std::string kind = fields::text(row, "aggregate_name");
      if (kind == "median" || (kind == "mean" && aggregate == nullptr)) aggregate = &row;
    } else {
      if (const auto time = time_us(row, "real_time")) times.push_back(*time);
      add_counters(row);
    }
  }

  Result finish() {
    if (result.status != Status::Ok) return result;
    if (!times.empty()) {
      result.samples_us = {times};
      result.metrics = metrics::time_metrics(result.samples_us);
    } else if (aggregate != nullptr) {
      if (const auto time = time_us(*aggregate, "real_time"))
        result.metrics["time.median_us"] = *time;
      add_counters(*aggregate);
    }
    for (const auto& [key, values] : counters) result.metrics[key] = metrics::median(values);
    return result;
  }
};

}  // namespace

Run import_google_benchmark(const Json& json) {
  std::vector<Rows> benchmarks;
  std::map<std::pair<std::string, double>, size_t> positions;
  for (const Json& row : fields::list(json, "benchmarks")) {
    if (fields::text(row, "aggregate_name") == "BigO" || row.contains("rms"))
      continue;  // fits, not times
    std::string name = fields::text(row, "run_name");
    if (name.empty()) name = fields::required_text(row, "name");
    // One name can be registered twice; the family tells them apart within a file.
    const auto [position, is_new] = positions.try_emplace(
        {name, fields::number(row, "family_index").value_or(0)}, benchmarks.size());
    if (is_new) benchmarks.push_back({.result = {.of = {name}}});
    benchmarks[position->second].add(row);
  }
  Run run;
  for (Rows& rows : benchmarks) run.results.push_back(rows.finish());
  const Json& context = fields::object(json, "context");
  for (const char* name : {"platform", "device", "num_cpus", "library_version"}) {
    if (context.contains(name)) run.environment[name] = context[name];
  }
  return run;
}

}  // namespace flbench
