// SPDX-License-Identifier: Apache-2.0
#include <fmt/ranges.h>
#include <array>
#include <charconv>
#include <unordered_map>

#include "reports/comparison/comparison_output.h"
#include "reports/run/run_json.h"

namespace flbench {
namespace {

Json or_null(const std::optional<double>& value) {
  return value ? Json(*value) : Json();
}

Json identity_json(const ResultPair& pair) {
  Json json = to_json(pair.either().of);
  json["variant"] = pair.either().variant;
  json["name"] = pair.name();
  return json;
}

Json one_sided(const std::vector<ResultPair>& pairs) {
  Json list = Json::array();
  for (const ResultPair& pair : pairs) {
    list.emplace_back(identity_json(pair))["status"] = name_of(pair.either().status);
  }
  return list;
}

void append_number(const std::optional<double>& value, std::string& text) {
  std::array<char, 32> digits{};
  if (!value) {
    text += "null";
  } else {
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), *value).ptr);
  }
}

/// Appends one case. Its metrics are formatted directly: as a tree they would take most of the
/// time of a large comparison.
void append_case(const CaseChange& change,
                 std::unordered_map<std::string_view, std::string>& quoted_keys,
                 std::string& text) {
  Json json = identity_json(change.pair);
  json["verdict"] = name_of(change.outcome);
  json["regression"] = change.is_regression;
  json["notes"] = change.notes;
  if (change.time) {
    json["baseline_us"] = change.before_us;
    json["candidate_us"] = change.after_us;
    json["ratio"] = change.time->ratio;
    json["upper_bound"] = change.time->upper_bound;
    json["interval"] = {change.time->interval.low, change.time->interval.high};
  }
  text += dump(json);
  text.pop_back();
  text += ",\"metrics\":{";
  for (const MetricChange& metric : change.metrics) {
    std::string& key = quoted_keys[metric.key];
    if (key.empty()) key = dump(metric.key);
    text.append(&metric == change.metrics.data() ? "" : ",").append(key).append(R"(:{"baseline":)");
    append_number(metric.before, text);
    text.append(R"(,"candidate":)");
    append_number(metric.after, text);
    text.append(R"(,"verdict":")").append(name_of(metric.kind)).append("\"}");
  }
  text += "}}";
}

}  // namespace

std::string comparison_json(const Comparison& comparison, const ComparisonView& view) {
  Json head = {{"format", "flbench-comparison"},
               {"version", 1},
               {"exit_status", static_cast<int>(comparison.exit_status)},
               {"causes", comparison.causes},
               {"notes", comparison.notes},
               {"geometric_mean", or_null(comparison.geometric_mean)},
               {"slowdown_ruled_out", or_null(comparison.ruled_out)},
               {"counts", Json::object()},
               {"environment", Json::array()},
               {"only_in_baseline", one_sided(comparison.missing)},
               {"only_in_candidate", one_sided(comparison.added)}};
  for (const auto& [outcome, count] : count_outcomes(comparison)) {
    head["counts"][std::string(name_of(outcome))] = count;
  }
  for (const EnvironmentChange& change : comparison.environment) {
    head["environment"].push_back(
        {{"field", change.field}, {"baseline", change.before}, {"candidate", change.after}});
  }
  std::string text = dump(head);
  text.pop_back();
  text += ",\n\"cases\":[";
  // Growing by doubling would, for a moment, hold the text twice.
  constexpr size_t TYPICAL_CASE_BYTES = 5000;
  text.reserve(text.size() + TYPICAL_CASE_BYTES * std::min(view.top, comparison.cases.size()));
  std::unordered_map<std::string_view, std::string> quoted_keys;
  for (size_t i = 0; i < std::min(view.top, comparison.cases.size()); ++i) {
    text += i == 0 ? "\n" : ",\n";
    append_case(comparison.cases[i], quoted_keys, text);
  }
  text += "\n]}\n";
  return text;
}

}  // namespace flbench
