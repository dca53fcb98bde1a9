// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include <set>

#include "metrics/derived.h"
#include "reports/import/importers.h"
#include "reports/import/json_fields.h"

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

/// A row's benchmark, and which aggregate it is, if any.
struct Identity {
  std::string benchmark;
  std::string aggregate;
};

/// Files from before 2019 mark an aggregate only by a suffix on its name.
class Identities {
 public:
  explicit Identities(const Json& rows) {
    for (const Json& row : rows) names_.insert(fields::text(row, "name"));
  }

  Identity of(const Json& row) const {
    const std::string type = fields::text(row, "run_type");
    std::string name = fields::text(row, "run_name");
    if (!name.empty() && (type != "aggregate" || row.contains("aggregate_name")))
      return {name, fields::text(row, "aggregate_name")};
    name = fields::required_text(row, "name");
    const size_t mark = name.rfind('_');
    if (type == "iteration" || mark == std::string::npos) return {name};
    Identity split{name.substr(0, mark), name.substr(mark + 1)};
    static const std::set<std::string> usual = {"mean", "median", "stddev", "cv"};
    const bool has_statistics =
        names_.contains(split.benchmark + "_mean") && names_.contains(split.benchmark + "_stddev");
    const bool is_marked = type == "aggregate";
    const bool is_usual = usual.contains(split.aggregate);
    const bool is_aggregate = split.aggregate == "BigO" || split.aggregate == "RMS" ||
                              (is_marked ? is_usual || has_statistics : is_usual && has_statistics);
    return is_aggregate ? split : Identity{name};
  }

 private:
  std::set<std::string> names_;
};

/// The rows of one benchmark.
struct Rows {
  Result result;
  std::vector<double> times;
  std::map<std::string, std::vector<double>> counters;
  std::map<std::string, const Json*> aggregates;
  bool has_time = false;  ///< Even of 0.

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

  void add(const Json& row, const std::string& aggregate) {
    has_time |= fields::number(row, "real_time").has_value();
    if (row.contains("error_occurred") && row["error_occurred"] == true) {
      result.reject(Status::Failed, fields::text(row, "error_message"));
    } else if (row.contains("skipped") && row["skipped"] == true) {
      result.reject(Status::Skipped, fields::text(row, "skip_message"));
    } else if (!aggregate.empty()) {
      aggregates[aggregate] = &row;
    } else {
      if (const auto time = time_us(row, "real_time")) times.push_back(*time);
      add_counters(row);
    }
  }

  void summarize(const Json& center) {
    add_counters(center);
    const double us = time_us(center, "real_time").value_or(0);
    if (us == 0) return;
    result.metrics["time.median_us"] = us;
    if (!aggregates.contains("stddev")) return;
    constexpr double FEWEST_REPETITIONS = 2;
    result.metrics["time.samples"] =
        fields::number(center, "repetitions").value_or(FEWEST_REPETITIONS);
    result.metrics["time.stdev_pct"] =
        100 * time_us(*aggregates["stddev"], "real_time").value_or(0) / us;
  }

  Result finish() {
    if (result.status != Status::Ok) return result;
    const char* center = aggregates.contains("median") ? "median" : "mean";
    if (!times.empty()) {
      result.samples_us = {times};
      result.metrics = metrics::time_metrics(result.samples_us);
    } else if (aggregates.contains(center)) {
      summarize(*aggregates[center]);
    }
    if (!has_time || (!aggregates.empty() && counters.empty() && result.metrics.empty())) {
      result.extra[LACKS] = has_time ? "repetition, mean or median" : "real_time";
    } else {
      result.metrics.try_emplace("time.median_us", 0);
    }
    for (const auto& [key, values] : counters) result.metrics[key] = metrics::median(values);
    return result;
  }
};

}  // namespace

Run import_google_benchmark(const Json& json) {
  std::vector<Rows> benchmarks;
  std::map<std::pair<std::string, double>, size_t> positions;
  const Identities identities(fields::list(json, "benchmarks"));
  for (const Json& row : fields::list(json, "benchmarks")) {
    const auto [name, aggregate] = identities.of(row);
    if (aggregate == "BigO" || aggregate == "RMS") continue;  // fits, not times
    // One name can be registered twice; the family tells them apart within a file.
    const auto [position, is_new] = positions.try_emplace(
        {name, fields::number(row, "family_index").value_or(0)}, benchmarks.size());
    if (is_new) benchmarks.push_back({.result = {.of = {name}}});
    benchmarks[position->second].add(row, aggregate);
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
