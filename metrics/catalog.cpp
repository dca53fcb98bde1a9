// SPDX-License-Identifier: Apache-2.0
#include "metrics/catalog.h"

#include <algorithm>

namespace flbench::metrics {
namespace {

struct Suffix {
  std::string_view text;
  std::string_view unit;
  std::string_view better;
};
constexpr Suffix SUFFIXES[] = {
    {"_ns", "ns", "lower"},     {"_us", "us", "lower"},           {"_ms", "ms", "lower"},
    {"_seconds", "s", "lower"}, {"_gbps", "GB/s", "higher"},      {"_tflops", "TFLOP/s", "higher"},
    {"_pct", "%", "neither"},   {"_per_second", "1/s", "higher"}, {"_bytes", "bytes", "lower"},
    {"_mhz", "MHz", "neither"}, {"_celsius", "C", "neither"},
};

const Suffix* suffix_of(std::string_view key) {
  const auto* found = std::find_if(std::begin(SUFFIXES), std::end(SUFFIXES),
                                   [&](const Suffix& known) { return key.ends_with(known.text); });
  return found == std::end(SUFFIXES) ? nullptr : found;
}

bool is_name(std::string_view part) {
  return !part.empty() && part[0] >= 'a' && part[0] <= 'z' &&
         part.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

bool has(std::string_view key, std::string_view word) {
  return key.find(word) != std::string_view::npos;
}

}  // namespace

const Catalog& builtin_catalog() {
  static const Catalog catalog = {
      {"time.median_us", {"us", "lower", "measured"}},
      {"time.min_us", {"us", "lower", "measured"}},
      {"time.q1_us", {"us", "lower", "measured"}},
      {"time.q3_us", {"us", "lower", "measured"}},
      {"time.ci_low_us", {"us", "lower", "derived"}},
      {"time.ci_high_us", {"us", "lower", "derived"}},
      {"time.spread_pct", {"%", "neither", "derived"}},
      {"time.samples", {"", "neither", "measured"}},
      {"time.mean_us", {"us", "lower", "measured"}},
      {"time.stdev_pct", {"%", "neither", "derived"}},
      {"accuracy.max_abs_error", {"", "lower", "measured"}},
      {"accuracy.rel_rms_error", {"", "lower", "measured"}},
      {"accuracy.tolerance_used_pct", {"%", "lower", "measured"}},
      {"memory.peak_bytes", {"bytes", "lower", "measured"}},
      {"memory.raw_bytes", {"bytes", "lower", "measured"}},
      {"launch.count", {"", "neither", "measured"}},
      {"launch.own_share_pct", {"%", "neither", "measured"}},
      {"work.bytes", {"bytes", "neither", "declared"}},
      {"work.flops", {"FLOP", "neither", "declared"}},
      {"roofline.peak_gbps", {"GB/s", "neither", "measured"}},
      {"roofline.peak_tflops", {"TFLOP/s", "neither", "measured"}},
      {"roofline.same_size_copy_gbps", {"GB/s", "neither", "measured"}},
      {"roofline.achieved_gbps", {"GB/s", "higher", "derived"}},
      {"roofline.achieved_tflops", {"TFLOP/s", "higher", "derived"}},
      {"roofline.arithmetic_intensity", {"FLOP/byte", "neither", "declared"}},
      {"roofline.ridge_point", {"FLOP/byte", "neither", "derived"}},
      {"roofline.is_compute_bound", {"", "neither", "derived"}},
      {"roofline.efficiency_pct", {"%", "higher", "derived"}},
      {"roofline.of_same_size_copy_pct", {"%", "higher", "derived"}},
      {"optimization.speedup", {"", "higher", "derived"}},
      {"optimization.speedup_low", {"", "neither", "derived"}},
      {"optimization.speedup_high", {"", "neither", "derived"}},
      {"optimization.speedup_vs_stock", {"", "higher", "derived"}},
      {"optimization.speedup_vs_stock_low", {"", "neither", "derived"}},
      {"optimization.speedup_vs_stock_high", {"", "neither", "derived"}},
      {"optimization.speedup_vs_first", {"", "higher", "derived"}},
      {"optimization.speedup_vs_first_low", {"", "neither", "derived"}},
      {"optimization.speedup_vs_first_high", {"", "neither", "derived"}},
      {"optimization.improvement_pct", {"%", "higher", "derived"}},
      {"gpu.sm_clock_mhz", {"MHz", "neither", "measured"}},
      {"gpu.memory_clock_mhz", {"MHz", "neither", "measured"}},
      {"gpu.temperature_celsius", {"C", "neither", "measured"}},
      {"gpu.is_throttled", {"", "neither", "measured"}},
      {"gpu.other_processes", {"", "neither", "measured"}},
  };
  return catalog;
}

Info infer_info(std::string_view key) {
  if (const auto known = builtin_catalog().find(key); known != builtin_catalog().end()) {
    return known->second;
  }
  Info info{"", "neither", "measured"};
  if (const Suffix* suffix = suffix_of(key)) {
    info.unit = suffix->unit;
    info.better = suffix->better;
  }
  for (const std::string_view word : {"throughput", "speedup", "efficiency", "utilization"}) {
    if (has(key, word)) info.better = "higher";
  }
  for (const std::string_view word : {"error", "latency", "imbalance"}) {
    if (has(key, word)) info.better = "lower";
  }
  return info;
}

std::string invalid_reason(std::string_view key, const Info& info) {
  const size_t dot = key.find('.');
  if (dot == std::string_view::npos || !is_name(key.substr(0, dot)) ||
      !is_name(key.substr(dot + 1))) {
    return "is not category.metric_name in lower case";
  }
  if (info.better != "lower" && info.better != "higher" && info.better != "neither") {
    return "must be better lower, higher or neither";
  }
  if (info.source != "measured" && info.source != "derived" && info.source != "declared") {
    return "must have the source measured, derived or declared";
  }
  if (const auto known = builtin_catalog().find(key); known != builtin_catalog().end()) {
    return known->second == info ? "" : "is a built-in key with another meaning";
  }
  if (const Suffix* suffix = suffix_of(key)) {
    return suffix->unit == info.unit
               ? ""
               : "ends in " + std::string(suffix->text) + " but has the unit '" + info.unit + "'";
  }
  for (const Suffix& suffix : SUFFIXES) {
    if (suffix.unit != info.unit || (info.unit == "bytes" && has(key, "bytes"))) continue;
    return "has the unit '" + info.unit + "' and so must end in " + std::string(suffix.text);
  }
  return "";
}

}  // namespace flbench::metrics
