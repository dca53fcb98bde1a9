// SPDX-License-Identifier: Apache-2.0
#include "reports/load.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/importers.h"
#include "reports/json_fields.h"
#include "reports/json_scan.h"
#include "reports/run_json.h"
#include "support/input_file.h"

namespace flbench {
namespace {

/// Converts each result as it is parsed, so that a large file is never one tree in memory.
struct ResultCollector {
  std::vector<LiftedNumbers> lifted;
  std::vector<Result> results;
  std::string first_error;  ///< It counts only once the file has proved to be of this format.
  bool in_results = false;

  bool keep(int depth, Json::parse_event_t event, Json& value) {
    if (depth == 1 && event == Json::parse_event_t::key) in_results = value == "results";
    if (!in_results || depth != 2 || event != Json::parse_event_t::object_end) return true;
    if (!value.contains("benchmark") && value.contains("benchmarks")) return true;  // a chapter
    try {
      if (first_error.empty()) results.push_back(result_from_json(std::move(value)));
    } catch (const std::invalid_argument& error) {
      first_error = fmt::format("result {}: {}", results.size() + 1, error.what());
    }
    return false;
  }
};

Json parse_json(const std::string& text, ResultCollector& collector) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos)
    throw std::invalid_argument("it is empty");
  try {
    return Json::parse(text, [&](int depth, Json::parse_event_t event, Json& value) {
      return collector.keep(depth, event, value);
    });
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size()) throw std::invalid_argument("it is cut short");
    const auto end = text.begin() + static_cast<std::ptrdiff_t>(error.byte);
    throw std::invalid_argument(
        fmt::format("line {} is not valid JSON", 1 + std::count(text.begin(), end, '\n')));
  } catch (const Json::out_of_range&) {
    throw std::invalid_argument("it holds a number too large for a double");
  }
}

Run import(const Json& json) {
  if (json.contains("devices") && json.contains("benchmarks")) return import_nvbench(json);
  if (json.contains("benchmarks")) return import_google_benchmark(json);
  if (!fields::list(json, "results").empty()) return import_chapter_results(json);
  throw std::invalid_argument(
      "it is not flbench, Google Benchmark or NVBench JSON, nor a benchmark_test_results.json");
}

}  // namespace

Run parse_run(std::string text, Formats formats) {
  ResultCollector collector{scan_json(text, MAX_JSON_DEPTH)};
  Json json = parse_json(text, collector);
  if (!json.is_object()) throw std::invalid_argument("it is not a JSON object");
  if (as_text(json["format"]) != RUN_FORMAT) {
    if (formats == Formats::Any && collector.results.empty()) return import(json);
    throw std::invalid_argument(fmt::format("its 'format' is not '{}'", RUN_FORMAT));
  }
  const bool has_only_results = json["results"] == Json::array();
  Run run = head_from_json(std::move(json));
  if (!has_only_results) throw std::invalid_argument("'results' must be a list of results");
  if (!collector.first_error.empty()) throw std::invalid_argument(collector.first_error);
  run.results = std::move(collector.results);
  if (collector.lifted.empty()) return run;
  if (collector.lifted.size() != run.results.size())
    throw std::invalid_argument("'results' is there twice");
  for (size_t i = 0; i < run.results.size(); ++i) {
    Result& result = run.results[i];
    if (result.samples_us.empty()) result.samples_us = std::move(collector.lifted[i].samples_us);
    if (result.metrics.empty()) result.metrics = std::move(collector.lifted[i].metrics);
  }
  return run;
}

Run load_run(const std::filesystem::path& path, Formats formats) {
  std::string text = read_text(path, "run file", MAX_RUN_FILE_MIB);
  try {
    return parse_run(std::move(text), formats);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        fmt::format("cannot read run file '{}': {}; check the path, or write the file again",
                    path.string(), error.what()));
  }
}

}  // namespace flbench
