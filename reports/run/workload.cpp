// SPDX-License-Identifier: Apache-2.0
#include "reports/run/workload.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/import/json_fields.h"
#include "reports/import/parse_json.h"
#include "support/input_file.h"

namespace flbench {
namespace {

constexpr std::string_view WORKLOAD_FORMAT = "flbench-workload";
constexpr int WORKLOAD_VERSION = 1;
constexpr size_t MAX_WORKLOAD_MIB = 64;

WorkloadEntry workload_entry(const Json& json) {
  WorkloadEntry entry{
      fields::required_text(json, "benchmark"), {}, fields::number(json, "calls").value_or(1)};
  for (const auto& [name, value] : fields::object(json, "params").items()) {
    entry.params[name] = as_text(value);
  }
  if (entry.calls > 0 && entry.calls < 1e15) return entry;
  throw std::invalid_argument("'calls' must be a positive number");
}

Workload parse_workload(const std::string& text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > MAX_JSON_DEPTH) throw std::invalid_argument("it is nested too deeply");
    return true;
  };
  Json json;
  try {
    json = Json::parse(text, limit_depth);
  } catch (const Json::parse_error& error) {
    const std::string_view read = std::string_view(text).substr(0, error.byte);
    throw std::invalid_argument(
        fmt::format("line {} is not valid JSON", std::ranges::count(read, '\n') + 1));
  } catch (const Json::out_of_range&) {
    throw std::invalid_argument("a number in it is too large");
  }
  if (!json.is_object() || fields::text(json, "format") != WORKLOAD_FORMAT) {
    throw std::invalid_argument(fmt::format("its format is not '{}'", WORKLOAD_FORMAT));
  }
  if (fields::number(json, "version") != WORKLOAD_VERSION) {
    throw std::invalid_argument(
        fmt::format("this flbench reads version {} only", WORKLOAD_VERSION));
  }
  Workload workload;
  for (const Json& entry : fields::list(json, "entries")) {
    workload.entries.push_back(workload_entry(entry));
  }
  if (!workload.entries.empty()) return workload;
  throw std::invalid_argument("it has no operator that flbench can measure");
}

}  // namespace

Workload load_workload(const std::filesystem::path& path) {
  const std::string text = read_text(path, "workload", MAX_WORKLOAD_MIB);
  try {
    return parse_workload(text);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        fmt::format("cannot read workload '{}': {}; record one with flbench.capture()",
                    path.string(), error.what()));
  }
}

metrics::Catalog workload_catalog() {
  return {{WORKLOAD_CALLS, {"", "neither", "declared"}}};
}

}  // namespace flbench
