// SPDX-License-Identifier: Apache-2.0
#include "harness/measure.h"

#include <fmt/format.h>

#include "harness/check/trials.h"
#include "harness/timing/plausibility.h"
#include "harness/timing/sampling.h"
#include "metrics/derived.h"

namespace flbench::harness {
namespace {

void add_custom_metrics(Contender& contender, metrics::Catalog& catalog) {
  Result& result = contender.result;
  for (const CustomMetric& metric : contender.benchmark->custom_metrics()) {
    const auto& [key, value, info] = metric;
    if (const std::string objection = metric.objection(); !objection.empty()) {
      result.warn(fmt::format("metric '{}' was left out: it {}", key, objection));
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
    put("roofline.same_size_copy_gbps", ceilings.copy_gbps(work.bytes, kind));
  }
  if (work.flops > 0) put("roofline.peak_tflops", ceilings.peak_tflops(work.flop_dtype));
}

void set_up(Contender& contender, TimerKind kind) {
  if (kind == TimerKind::Hot) contender.benchmark->expect_repeats();
  contender.attempt("setup", [&] { contender.benchmark->setup(); });
}

/// On a GPU, device events do not see who made a call, but a training forward needs autograd.
void call_alike(const Lab& lab, Contender& contender, TimerKind kind) {
  const bool has_host_time = lab.device().is_cpu() || kind == TimerKind::Wall;
  if (!has_host_time && contender.result.of.param("pass") != TRAINING_FORWARD) return;
  std::unique_ptr<Benchmark> twin = contender.benchmark->called_from_python();
  if (twin == nullptr || !contender.is_ok()) return;
  contender.tear_down();
  contender.benchmark = std::move(twin);
  contender.result.extra[CALLER] = "python";
  set_up(contender, kind);
}

}  // namespace

Run measure(Lab& lab, Ceilings& ceilings, const Case& of, const std::vector<std::string>& variants,
            bool thorough) {
  return measure(lab, ceilings, family(of.benchmark), of, variants, thorough);
}

Run measure(Lab& lab, Ceilings& ceilings, const Family& from, const Case& of, const Words& variants,
            bool thorough) {
  const bool is_timed = of.timer != NO_TIMER;
  const TimerKind kind = is_timed ? parse_timer(of.timer) : TimerKind::Cold;
  std::vector<Contender> contenders = make_contenders(lab, from, of, variants);
  for (Contender& contender : contenders) set_up(contender, kind);
  run_trials(lab, contenders, thorough);
  if (is_timed) {
    for (Contender& contender : contenders) call_alike(lab, contender, kind);
    sample_contenders(lab, contenders, kind);
  }

  Run run;
  std::vector<spec::Work> works;
  for (Contender& contender : contenders) {
    if (is_timed && thorough) check_for_memo(lab, contender);
    spec::Work& work = works.emplace_back();
    contender.attempt("metrics", [&] {
      work = contender.benchmark->config().work;
      add_work(work, contender.result);
      add_custom_metrics(contender, run.metric_info);
    });
    contender.tear_down();
    run.results.push_back(std::move(contender.result));
  }
  contenders.clear();  // the ceilings need the memory

  for (size_t i = 0; i < run.results.size(); ++i) {
    Result& result = run.results[i];
    if (!is_timed || result.status != Status::Ok) continue;
    if (thorough) add_ceilings(ceilings, works[i], kind, result);
    if (kind != TimerKind::Cold) continue;
    check_bandwidth(lab, result, metrics::find(result.metrics, "roofline.peak_gbps"));
  }
  return run;
}

}  // namespace flbench::harness
