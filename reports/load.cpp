// SPDX-License-Identifier: Apache-2.0
#include "reports/load.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/importers.h"
#include "reports/json_fields.h"
#include "reports/run_json.h"
#include "support/input_file.h"

namespace flbench {
namespace {

/// The position of the quote that closes the string which opens at `at`, or the end.
size_t string_end(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return std::min(at, text.size());
}

/// The length of the bare NaN or infinity that `text` starts with, or 0.
size_t non_finite_prefix(std::string_view text) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  for (const std::string_view word : {"NaN", "nan", "Infinity", "inf"}) {
    if (text.substr(sign).starts_with(word)) return sign + word.size();
  }
  return 0;
}

/// One quick pass before parsing. It refuses deep nesting, and writes null for the non-finite
/// numbers that Google Benchmark and Python put in their JSON.
void make_strict(std::string& text) {
  std::string mended;
  size_t copied = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = string_end(text, at);
    } else if (c == '[' || c == '{') {
      if (++depth <= MAX_JSON_DEPTH) continue;
      throw std::invalid_argument(
          fmt::format("it nests deeper than the limit of {}", MAX_JSON_DEPTH));
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '-' || c >= 'I') {
      if (const size_t length = non_finite_prefix(std::string_view(text).substr(at))) {
        mended.append(text, copied, at - copied).append("null");
        copied = at + length;
        at = copied - 1;
      }
    }
  }
  if (copied > 0) text = std::move(mended.append(text, copied));
}

/// Converts each result as it is parsed, so that a large file is never one tree in memory.
struct ResultCollector {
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
  make_strict(text);
  ResultCollector collector;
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
