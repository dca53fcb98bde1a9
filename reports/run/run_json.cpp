// SPDX-License-Identifier: Apache-2.0
#include "reports/run/run_json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "reports/import/json_fields.h"

namespace flbench {
namespace {

Json unknown_fields(Json json, std::initializer_list<const char*> known) {
  for (const char* name : known) json.erase(name);
  return json.empty() ? Json() : std::move(json);
}

metrics::Rounds read_rounds(const Json& lists) {
  metrics::Rounds rounds;
  for (const Json& list : lists) {
    const auto is_number = [](const Json& sample) { return sample.is_number(); };
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_number)) {
      throw std::invalid_argument("'samples_us' must hold one list of numbers for each round");
    }
    if (list.empty()) continue;
    auto& round = rounds.emplace_back();
    round.reserve(list.size());
    for (const Json& sample : list) round.push_back(fields::positive_time(sample, "samples_us"));
  }
  return rounds;
}

}  // namespace

Case case_from_json(const Json& json) {
  Case of{fields::required_text(json, "benchmark"), {}, fields::text(json, "timer")};
  for (const auto& [name, value] : fields::object(json, "params").items()) {
    of.params[name] = as_text(value);
  }
  return of;
}

Result result_from_json(Json json) {
  Result result{.of = case_from_json(json),
                .variant = fields::text(json, "variant"),
                .status = parse_status(fields::required_text(json, "status")),
                .reason = fields::text(json, "reason"),
                .replay = fields::text(json, "replay"),
                .kernel = fields::text(json, "kernel"),
                .warmup = std::llround(fields::number(json, "warmup").value_or(0)),
                .samples_us = read_rounds(fields::list(json, "samples_us"))};
  for (const auto& [key, value] :
       fields::object(json, "metrics").get_ref<const Json::object_t&>()) {
    if (value.is_null()) continue;
    if (!value.is_number() && !value.is_boolean()) {
      throw std::invalid_argument(fmt::format("metric '{}' must be a number", key));
    }
    const double number = value.is_number() ? value.get<double>() : value == true ? 1 : 0;
    result.metrics.emplace_hint(result.metrics.end(), key, number);
  }
  for (const Json& round : fields::list(json, "disturbed_rounds")) {
    if (!round.is_number_unsigned())
      throw std::invalid_argument("'disturbed_rounds' must hold indices into 'samples_us'");
    result.disturbed_rounds.insert(round.get<size_t>());
  }
  for (const Json& warning : fields::list(json, "warnings"))
    result.warnings.push_back(as_text(warning));
  if (const Json& own = fields::object(json, "environment"); !own.empty()) result.environment = own;
  result.extra =
      unknown_fields(std::move(json), {"benchmark", "variant", "timer", "params", "status",
                                       "reason", "replay", "kernel", "warmup", "samples_us",
                                       "disturbed_rounds", "metrics", "warnings", "environment"});
  return result;
}

metrics::Catalog catalog_from_json(const Json& json) {
  metrics::Catalog catalog;
  for (const auto& [key, info] : json.items()) {
    catalog[key] = {fields::text(info, "unit"), fields::text(info, "better"),
                    fields::text(info, "source")};
  }
  return catalog;
}

Run head_from_json(Json json) {
  const double version = fields::number(json, "version").value_or(0);
  if (version < 1) throw std::invalid_argument("'version' is missing");
  if (version > RUN_VERSION) {
    throw std::invalid_argument(fmt::format(
        "it has format version {}, which needs a newer flbench than this one", version));
  }
  Run run{fields::object(json, "environment"),
          catalog_from_json(fields::object(json, "metric_info"))};
  run.extra = unknown_fields(std::move(json),
                             {"format", "version", "environment", "metric_info", "results"});
  return run;
}

Json to_json(const Case& of) {
  return {{"benchmark", of.benchmark}, {"params", of.params}, {"timer", of.timer}};
}

Json to_json(const Result& result) {
  Json json = to_json(result.of);
  if (result.extra.is_object()) json.update(result.extra);
  json["variant"] = result.variant;
  json["status"] = name_of(result.status);
  json["kernel"] = result.kernel;
  json["warmup"] = result.warmup;
  json["samples_us"] = result.samples_us;
  Json& figures = json["metrics"] = Json::object();
  for (const auto& [key, value] : result.metrics) {
    if (std::isfinite(value)) figures[key] = value;
  }
  if (!result.disturbed_rounds.empty()) json["disturbed_rounds"] = result.disturbed_rounds;
  if (!result.reason.empty()) json["reason"] = result.reason;
  if (!result.replay.empty()) json["replay"] = result.replay;
  if (!result.warnings.empty()) json["warnings"] = result.warnings;
  if (!result.environment.is_null()) json["environment"] = result.environment;
  return json;
}

Json to_json(const metrics::Catalog& catalog) {
  Json json = Json::object();
  for (const auto& [key, info] : catalog) {
    json[key] = {{"unit", info.unit}, {"better", info.better}, {"source", info.source}};
  }
  return json;
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string run_text(const Run& run) {
  std::vector<std::string> results;
  results.reserve(run.results.size());
  for (const Result& result : run.results) results.push_back(dump(to_json(result)));
  std::string text =
      fmt::format("{{\"format\": \"{}\", \"version\": {},\n", RUN_FORMAT, RUN_VERSION);
  for (const auto& [name, value] : run.extra.items()) {
    text += fmt::format("{}: {},\n", dump(name), dump(value));
  }
  return text + fmt::format("\"environment\": {},\n\"metric_info\": {},\n\"results\": [\n{}\n]}}\n",
                            dump(run.environment), dump(to_json(run.metric_info)),
                            fmt::join(results, ",\n"));
}

}  // namespace flbench
