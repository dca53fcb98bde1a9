// SPDX-License-Identifier: Apache-2.0
#include "reports/import/load.h"

#include <fmt/format.h>

#include "reports/import/importers.h"
#include "reports/import/json_fields.h"
#include "reports/import/parse_json.h"
#include "reports/run/run_json.h"
#include "support/input_file.h"

namespace flbench {
namespace {

Run import(const Json& json) {
  if (json.contains("devices") && json.contains("benchmarks")) return import_nvbench(json);
  if (json.contains("benchmarks")) return import_google_benchmark(json);
  if (!fields::list(json, "results").empty()) return import_chapter_results(json);
  throw std::invalid_argument(
      "it is not flbench, Google Benchmark or NVBench JSON, nor a benchmark_test_results.json");
}

}  // namespace

Run parse_run(std::string text, Formats formats) {
  std::vector<Result> results;
  std::string first_error;  // it counts only once the file has proved to be a run file
  Json json = parse_json(std::move(text), [&](Json& row) {
    if (!row.contains("benchmark") && row.contains("benchmarks")) return false;  // a chapter
    try {
      if (first_error.empty()) results.push_back(result_from_json(std::move(row)));
    } catch (const std::invalid_argument& error) {
      first_error = fmt::format("result {}: {}", results.size() + 1, error.what());
    }
    return true;
  });
  if (!json.is_object()) throw std::invalid_argument("it is not a JSON object");
  if (as_text(json["format"]) != RUN_FORMAT) {
    if (formats == Formats::Any && results.empty()) return import(json);
    throw std::invalid_argument(fmt::format("its 'format' is not '{}'", RUN_FORMAT));
  }
  const bool has_only_results = json["results"] == Json::array();
  Run run = head_from_json(std::move(json));
  if (!has_only_results) throw std::invalid_argument("'results' must be a list of results");
  if (!first_error.empty()) throw std::invalid_argument(first_error);
  run.results = std::move(results);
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
