// SPDX-License-Identifier: Apache-2.0
#include "harness/measure.h"

#include <fmt/format.h>

#include "harness/check/trials.h"
#include "harness/launches.h"
#include "harness/timing/plausibility.h"
#include "harness/timing/sampling.h"
#include "metrics/derived.h"

namespace flbench::harness {
namespace {

void add_custom_metrics(Variant& variant, metrics::Catalog& catalog) {
  Result& result = variant.result;
  for (const CustomMetric& metric : variant.benchmark->custom_metrics()) {
    const auto& [key, value, info] = metric;
    if (const std::string reason = metric.invalid_reason(); !reason.empty()) {
      result.warn(fmt::format("metric '{}' was left out: it {}", key, reason));
    } else if (std::isfinite(value)) {
      result.metrics[key] = value;
      catalog.emplace(key, info);
    }
  }
}

void add_work(const spec::Work& work, Result& result) {
  if (work.bytes > 0) result.metrics["work.bytes"] = work.bytes;
  if (work.flops > 0) result.metrics["work.flops"] = work.flops;
}

void add_ceilings(Ceilings& ceilings, const spec::Work& work, TimerKind kind, Result& result) {
  const auto put = [&](const char* key, std::optional<double> value) {
    if (value) result.metrics[key] = *value;
  };
  if (work.bytes > 0) {
    put("roofline.peak_gbps", ceilings.peak_gbps());
    // A graph is timed by the cold timer's events. A copy timed by those is no ceiling for CUPTI's.
    if (kind != TimerKind::Kernel) {
      put("roofline.same_size_copy_gbps",
          ceilings.copy_gbps(work.bytes, is_cold(kind) ? TimerKind::Cold : kind));
    }
  }
  if (work.flops > 0) put("roofline.peak_tflops", ceilings.peak_tflops(work.flop_dtype));
}

void set_up(Variant& variant, TimerKind kind) {
  if (kind == TimerKind::Hot) variant.benchmark->expect_repeats();
  variant.attempt("setup", [&] { variant.benchmark->setup(); });
}

/// On a GPU, device events do not see who made a call, but a training forward needs autograd.
void call_alike(const Lab& lab, Variant& variant, TimerKind kind) {
  const bool has_host_time = lab.device().is_cpu() || kind == TimerKind::Wall;
  if (!has_host_time && variant.result.of.param("pass") != TRAINING_FORWARD) return;
  std::unique_ptr<Benchmark> twin = variant.benchmark->called_from_python();
  if (twin == nullptr || !variant.is_ok()) return;
  variant.tear_down();
  variant.benchmark = std::move(twin);
  variant.result.extra[CALLER] = "python";
  set_up(variant, kind);
}

}  // namespace

Run measure(Lab& lab, Ceilings& ceilings, const Case& of, const std::vector<std::string>& names,
            bool thorough) {
  return measure(lab, ceilings, suite(of.benchmark), of, names, thorough);
}

Run measure(Lab& lab, Ceilings& ceilings, const Suite& from, const Case& of, const Words& names,
            bool thorough) {
  check_timer(lab.testbed(), of.timer);
  const bool is_timed = of.timer != NO_TIMER;
  const TimerKind kind = is_timed ? parse_timer(of.timer) : TimerKind::Cold;
  std::vector<Variant> variants = make_variants(lab, from, of, names);
  for (Variant& variant : variants) set_up(variant, kind);
  run_trials(lab, variants, thorough);
  if (thorough) record_launches(lab, variants);
  if (is_timed) {
    for (Variant& variant : variants) call_alike(lab, variant, kind);
    sample_variants(lab, variants, kind, thorough);
  }

  if (is_timed && thorough && lab.settings().min_own_share_pct > 0) {
    record_launches(lab, variants);  // again, for a variant that falls back once it is verified
    lab.testbed().remove_hooks();
  }

  Run run;
  std::vector<spec::Work> works;
  for (Variant& variant : variants) {
    if (is_timed && thorough) check_for_memo(lab, variant);
    spec::Work& work = works.emplace_back();
    variant.attempt("metrics", [&] {
      work = variant.benchmark->config().work;
      add_work(work, variant.result);
      add_custom_metrics(variant, run.metric_info);
    });
    variant.tear_down();
    run.results.push_back(std::move(variant.result));
  }
  variants.clear();  // the ceilings need the memory

  for (size_t i = 0; i < run.results.size(); ++i) {
    Result& result = run.results[i];
    if (!is_timed || result.status != Status::Ok) continue;
    if (thorough) add_ceilings(ceilings, works[i], kind, result);
    if (!is_cold(kind)) continue;
    check_bandwidth(lab, result, metrics::find(result.metrics, "roofline.peak_gbps"));
  }
  return run;
}

}  // namespace flbench::harness
