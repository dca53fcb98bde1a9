// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "reports/import/importers.h"
#include "reports/import/json_fields.h"

namespace flbench {
namespace {

struct Tag {
  std::string_view tag;
  const char* timer;
  const char* key;
  double scale;
};
constexpr Tag TAGS[] = {
    {"nv/cold/time/gpu/mean", "cold", "time.mean_us", 1e6},
    {"nv/cold/time/gpu/stdev/relative", "cold", "time.stdev_pct", 100},
    {"nv/cold/sample_size", "cold", "time.samples", 1},
    {"nv/cold/time/cpu/mean", "cold", "time.cpu_us", 1e6},
    {"nv/cold/bw/item_rate", "cold", "throughput.items_per_second", 1},
    {"nv/cold/bw/global/bytes_per_second", "cold", "roofline.achieved_gbps", 1e-9},
    {"nv/cold/bw/global/utilization", "cold", "roofline.efficiency_pct", 100},
    {"nv/batch/time/gpu/mean", "hot", "time.mean_us", 1e6},
    {"nv/cpu_only/time/cpu/mean", "wall", "time.mean_us", 1e6},
    {"nv/cpu_only/time/cpu/stdev/relative", "wall", "time.stdev_pct", 100},
    {"nv/cpu_only/sample_size", "wall", "time.samples", 1},
};

/// NVBench writes its numbers as strings.
double summary_value(const Json& summary) {
  for (const Json& datum : fields::list(summary, "data")) {
    if (fields::text(datum, "name") != "value" || !datum.contains("value")) continue;
    if (datum["value"].is_null()) break;
    const std::string text = as_text(datum["value"]);
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && end == text.data() + text.size()) return value;
    throw std::invalid_argument(
        fmt::format("'{}' under {} is not a number", text, fields::text(summary, "tag")));
  }
  return NAN;
}

/// One result for each timer that the state was measured with.
void add_state(Result model, const Json& state, Run& run) {
  for (const Json& axis : fields::list(state, "axis_values")) {
    model.of.params[fields::required_text(axis, "name")] = as_text(axis.value("value", Json()));
  }
  std::map<std::string, metrics::Metrics> by_timer;
  for (const Json& summary : fields::list(state, "summaries")) {
    const std::string tag = fields::text(summary, "tag");
    for (const Tag& known : TAGS) {
      const double value = known.tag == tag ? summary_value(summary) * known.scale : NAN;
      if (std::isfinite(value)) by_timer[known.timer][known.key] = value;
    }
  }
  if (by_timer.empty()) by_timer["cold"] = {};
  const std::string reason = fields::text(state, "skip_reason");
  if (!reason.empty() || state.value("is_skipped", Json()) == true)
    model.reject(Status::Skipped, reason.empty() ? "it was skipped" : reason);
  for (auto& [timer, figures] : by_timer) {
    model.of.timer = timer;
    Result& result = run.results.emplace_back(model);
    if (result.status != Status::Ok) continue;
    result.metrics = std::move(figures);
    if (!result.metrics.contains("time.mean_us"))
      result.extra[LACKS] = "summary with a mean time, such as nv/cold/time/gpu/mean";
  }
}

}  // namespace

Run import_nvbench(const Json& json) {
  std::map<double, std::string> devices;
  for (const Json& device : fields::list(json, "devices")) {
    devices[fields::number(device, "id").value_or(0)] = fields::text(device, "name");
  }
  Run run{{{"platform", "cuda"}}};
  for (const Json& benchmark : fields::list(json, "benchmarks")) {
    for (const Json& state : fields::list(benchmark, "states")) {
      const std::string& device = devices[fields::number(state, "device").value_or(-1)];
      add_state(
          {.of = {fields::required_text(benchmark, "name")}, .environment = {{"device", device}}},
          state, run);
    }
  }
  return run;
}

}  // namespace flbench
