// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/sampling.h"

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include "harness/timing/capture.h"
#include "harness/timing/load_watch.h"
#include "harness/timing/series.h"
#include "metrics/derived.h"

namespace flbench::harness {
namespace {

/// Samples of each variant between two looks at the intervals.
constexpr int BATCH = 5;
constexpr uint32_t MAX_FULL_CHECKS = 4;
constexpr double FULL_CHECKS_SHARE = 0.25;  ///< Of the budget.
constexpr double GPU_STATE_INTERVAL_US = 100'000;

/// Hands each repetition's time to the series that it came from.
class Collector final : public benchmark::BenchmarkReporter {
 public:
  explicit Collector(std::span<Series* const> series) : series_(series) {}

  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      series_[run.family_index]->keep(1e6 * run.real_accumulated_time);
    }
  }

 private:
  std::span<Series* const> series_;
};

void sample_batch(std::span<Series* const> all, int repetitions) {
  [[maybe_unused]] static const bool is_initialized = [] {
    // Google Benchmark keeps the first pointer.
    static std::string program = "flbench";
    std::string flag = "--benchmark_enable_random_interleaving=true";
    std::array<char*, 2> arguments = {program.data(), flag.data()};
    int count = arguments.size();
    benchmark::Initialize(&count, arguments.data());
    return true;
  }();
  benchmark::ClearRegisteredBenchmarks();
  for (Series* series : all) {
    const auto body = [series](benchmark::State& state) {
      while (state.KeepRunning()) state.SetIterationTime(series->take().value_or(0) / 1e6);
    };
    benchmark::RegisterBenchmark("variant", body)
        ->UseManualTime()
        ->Iterations(1)
        ->Repetitions(repetitions);
  }
  Collector collector(all);
  benchmark::RunSpecifiedBenchmarks(&collector, "all");
}

/// A spot check skips sums over all rows, and a shuffle may leave them as they were. So the last
/// samples have new values in the same memory, and are checked in full: once, or while it is cheap.
void sample_unseen_inputs(const Lab& lab, std::span<Series> all) {
  const Stopwatch clock;
  for (uint32_t i = 0; i < MAX_FULL_CHECKS; ++i) {
    const Inputs inputs{derived_seed(lab.settings().seed, 1 + i / 2), i % 2};
    for (Series& series : all) {
      if (const auto us = series.take(inputs)) series.keep(*us);
    }
    if (clock.us() > FULL_CHECKS_SHARE * 1e6 * lab.settings().budget_seconds) return;
  }
}

/// Keeps the worst of each reading.
void record(const GpuState& state, Result& result) {
  if (result.status != Status::Ok) return;
  const auto note = [&](const std::string& key, std::optional<double> value) {
    if (value) metrics::keep_worst_reading(result.metrics, key, *value);
  };
  note("gpu.sm_clock_mhz", state.sm_clock_mhz);
  note("gpu.memory_clock_mhz", state.memory_clock_mhz);
  note("gpu.temperature_celsius", state.temperature_celsius);
  note("gpu.other_processes", state.other_processes);
  if (state.throttling) {
    note("gpu.is_throttled", state.throttling->empty() ? 0 : 1);
    if (!state.throttling->empty()) result.warn("the GPU was throttled: " + *state.throttling);
  }
  if (state.other_processes > 0U) {
    result.warn(
        fmt::format("the GPU is shared: other processes using it: {}", *state.other_processes));
  }
}

/// CUPTI stays attached for the kernel timer alone.
Instruments set_up_instruments(const Lab& lab, std::span<Variant> variants, TimerKind kind,
                               bool thorough) {
  Testbed& testbed = lab.testbed();
  Instruments instruments;
  if (kind == TimerKind::Kernel) {
    instruments.tracer = testbed.start_tracing();
    if (instruments.tracer) return instruments;
    throw std::invalid_argument(
        "the kernel timer needs CUPTI, which a profiler holds; use another timer, or a process "
        "without a profiler");
  }
  if (kind == TimerKind::Graph) {
    instruments.graphs = testbed.make_graph_recorder();
    const std::unique_ptr<Tracer> tracer = thorough ? testbed.start_tracing() : nullptr;
    for (Variant& variant : variants) {
      attempt_timing(variant, "capture", [&] {
        rehearse_capture(testbed, *variant.benchmark, {lab.settings().seed}, *instruments.graphs,
                         tracer.get());
      });
    }
  }
  testbed.remove_hooks();
  return instruments;
}

}  // namespace

void sample_variants(const Lab& lab, std::span<Variant> variants, TimerKind kind, bool thorough) {
  Instruments instruments = set_up_instruments(lab, variants, kind, thorough);
  const LoadWatch load;
  std::vector<Series> all;
  all.reserve(variants.size());
  for (Variant& variant : variants) all.emplace_back(lab, variant, kind, instruments).warm_up();

  std::vector<Series*> going;
  going.reserve(all.size());
  for (Series& series : all) going.push_back(&series);
  std::optional<Stopwatch> since_state;
  Neighbours neighbours;
  for (;;) {
    // One that is tight stays as long as others need it, so that all see the same machine.
    std::erase_if(going, [](const Series* series) { return !series->may_go_on(); });
    if (std::ranges::all_of(going, &Series::is_tight)) break;
    sample_batch(going, BATCH);
    if (since_state && since_state->us() < GPU_STATE_INTERVAL_US) continue;
    const GpuState state = lab.testbed().gpu_state();
    for (Variant& variant : variants) record(state, variant.result);
    neighbours.share_gpu = neighbours.share_gpu || lab.testbed().is_time_sliced();
    since_state.emplace();
  }
  neighbours.share_cpus = load.is_machine_shared();
  sample_unseen_inputs(lab, all);
  for (Series& series : all) series.finish(neighbours);
  instruments.tracer.reset();
  lab.testbed().remove_hooks();
}

}  // namespace flbench::harness
