// SPDX-License-Identifier: Apache-2.0
#include "reports/tables/export.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "metrics/derived.h"
#include "reports/run/rounds.h"
#include "support/text.h"

namespace flbench {
namespace {

std::string csv_line(const std::vector<std::string>& fields) {
  return fmt::format("{}\r\n", fmt::join(fields, ","));
}

void add_google_rows(const Result& result, size_t family, Json& rows) {
  std::string name = result.of.benchmark + "/" + result.variant;
  for (const auto& [param, value] : result.of.params) name += fmt::format("/{}:{}", param, value);
  name += "/timer:" + result.of.timer;
  Json row = {
      {"name", name},           {"run_name", name}, {"run_type", "iteration"},
      {"family_index", family}, {"threads", 1},     {"per_family_instance_index", 0},
      {"time_unit", "us"},      {"iterations", 0},  {"repetitions", result.samples_us.size()},
      {"repetition_index", 0},  {"real_time", 0.0}, {"cpu_time", 0.0}};
  if (result.status != Status::Ok) {
    row[is_failure(result.status) ? "error_occurred" : "skipped"] = true;
    row[is_failure(result.status) ? "error_message" : "skip_message"] = result.reason;
    rows.push_back(row);
    return;
  }
  for (const auto& [key, value] : result.metrics) row[key] = value;
  const metrics::Rounds rounds = trusted_rounds(result);
  row["repetitions"] = rounds.size();
  if (result.is_disturbed()) row["label"] = "disturbed";
  for (size_t round = 0; round < rounds.size(); ++round) {
    row["repetition_index"] = round;
    row["iterations"] = rounds[round].size();
    // Readers require a cpu_time, and flbench has only the one clock.
    row["real_time"] = row["cpu_time"] = metrics::median(rounds[round]);
    rows.push_back(row);
  }
}

}  // namespace

std::string csv_text(const Run& run) {
  std::set<std::string> params;
  std::set<std::string> keys;
  for (const Result& result : run.results) {
    for (const auto& [name, value] : result.of.params) params.insert(name);
    for (const auto& [key, value] : result.metrics) keys.insert(key);
  }
  std::vector<std::string> header = {"benchmark", "variant", "timer", "device",
                                     "status",    "reason",  "kernel"};
  for (const std::string& name : params) header.push_back(text::csv_field("param." + name));
  for (const std::string& key : keys) header.push_back(text::csv_field(key));
  std::string csv = csv_line(header);

  for (const Result& result : run.results) {
    std::vector<std::string> row = {result.of.benchmark,
                                    result.variant,
                                    result.of.timer,
                                    run.field(result, "device"),
                                    std::string(name_of(result.status)),
                                    result.reason,
                                    result.kernel};
    for (const std::string& name : params) {
      row.push_back(result.of.params.contains(name) ? result.of.params.at(name) : "");
    }
    for (std::string& field : row) field = text::csv_field(field);
    for (const std::string& key : keys) {
      const auto value = metrics::find(result.metrics, key);
      row.push_back(value ? fmt::format("{}", *value) : "");
    }
    csv += csv_line(row);
  }
  return csv;
}

std::string google_benchmark_text(const Run& run) {
  Json rows = Json::array();
  for (size_t i = 0; i < run.results.size(); ++i) add_google_rows(run.results[i], i, rows);
  Json context = run.environment;
  context["executable"] = "flbench";
  return Json({{"context", context}, {"benchmarks", rows}})
             .dump(1, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

}  // namespace flbench
