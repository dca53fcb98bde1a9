// SPDX-License-Identifier: Apache-2.0
#include "reports/sets/problem_fields.h"

#include "metrics/derived.h"
#include "reports/import/json_fields.h"
#include "reports/run/rounds.h"

namespace flbench::sets {

const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::string text_in(const Json& object, const char* name) {
  const Json& value = member(object, name);
  return value.is_string() ? value.get<std::string>() : "";
}

std::optional<double> magnitude_in(const Json& object, const char* name) {
  const Json& value = member(object, name);
  if (value.is_number() && value.get<double>() >= 0) return value.get<double>();
  return std::nullopt;
}

std::optional<int64_t> index_in(const Json& object, const char* name) {
  const Json& value = member(object, name);
  if (value.is_number_integer() && value.get<int64_t>() >= 0) return value.get<int64_t>();
  return std::nullopt;
}

std::optional<bool> passes_set(const Result& result) {
  const Json& passes = member(set_verdict_of(result), "passes");
  return passes.is_boolean() ? std::optional(passes.get<bool>()) : std::nullopt;
}

std::string cause_of(const Result& result) {
  if (result.status == Status::Ok) return "";
  if (std::string cause = text_in(result.extra, "cause"); !cause.empty()) return cause;
  return result.status == Status::Wrong     ? "values"
         : result.status == Status::Invalid ? "trick"
         : result.status == Status::Failed  ? "error"
                                            : "";
}

std::optional<double> trusted_median_us(const Result& result) {
  if (result.status != Status::Ok || result.is_disturbed()) return std::nullopt;
  if (!result.samples_us.empty()) return metrics::median(metrics::pooled(trusted_rounds(result)));
  const auto median = metrics::find(result.metrics, "time.median_us");
  return median && fields::is_time(*median) ? median : std::nullopt;
}

std::optional<double> speedup_vs_stock(const Result& result) {
  const auto speedup = metrics::find(result.metrics, "optimization.speedup_vs_stock");
  const bool is_trusted = result.status == Status::Ok && !result.is_disturbed();
  return is_trusted && speedup && fields::is_time(*speedup) ? speedup : std::nullopt;
}

}  // namespace flbench::sets
