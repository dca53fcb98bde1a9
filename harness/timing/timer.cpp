// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/timer.h"

#include <c10/core/StreamGuard.h>
#include <fmt/format.h>

#include "harness/timing/capture.h"

namespace flbench::harness {
namespace {

constexpr double HOT_SAMPLE_US = 1000;
constexpr double MAX_HOT_REPEATS = 100;
/// The share of a sample that a thread may spend waiting for a CPU.
constexpr double HARMLESS_WAIT = 0.1;

/// A stall that outlasts host work which took this long before. A benchmark that synchronizes waits
/// the stall out and would make it grow for ever, hence the limit.
double stall_for(double host_us) {
  constexpr double MARGIN_US = 100;
  constexpr double LIMIT_US = 5000;
  return std::min(1.5 * host_us + MARGIN_US, LIMIT_US);
}

double traced_us(Tracer& tracer) {
  const Trace trace = tracer.collect();
  if (!trace.is_complete) throw std::runtime_error("CUPTI lost some of its launches");
  if (trace.activities.empty())
    throw Untimeable("it launches nothing on the GPU, so it has no kernel time; use another timer");
  return metrics::device_time_us(trace.activities, trace.earlier_work_end_ns);
}

}  // namespace

TimerKind parse_timer(const std::string& name) {
  if (name == "cold") return TimerKind::Cold;
  if (name == "hot") return TimerKind::Hot;
  if (name == "wall") return TimerKind::Wall;
  if (name == "kernel") return TimerKind::Kernel;
  if (name == "graph") return TimerKind::Graph;
  throw std::invalid_argument(
      fmt::format("unknown timer '{}'; use cold, hot, wall, kernel or graph", name));
}

void require_cupti(const Testbed& testbed, const std::string& user, const std::string& advice) {
  if (testbed.can_trace()) return;
  const char* lack = testbed.device().is_cpu()
                         ? "an NVIDIA GPU, and this run is on the CPU"
                         : "NVIDIA's CUPTI 12 or 13, which this PyTorch has not loaded";
  throw std::invalid_argument(fmt::format("{} needs {}; {}", user, lack, advice));
}

void check_timer(const Testbed& testbed, const std::string& name) {
  if (name == NO_TIMER) return;
  const TimerKind kind = parse_timer(name);
  if (kind == TimerKind::Kernel || kind == TimerKind::Graph)
    require_cupti(testbed, fmt::format("the {} timer", name), "use cold, hot or wall");
}

void Timer::calibrate(double call_us) {
  if (kind_ != TimerKind::Hot) return;
  repeats_ = static_cast<int>(std::clamp(HOT_SAMPLE_US / call_us, 1.0, MAX_HOT_REPEATS));
}

Reading Timer::sample(Benchmark& benchmark, const Inputs& inputs,
                      const std::function<void()>& then) {
  RunQueueWatch& waits = testbed_.run_queue;
  waits.restart();  // this early, since it costs a warm call some of its cache
  if (kind_ == TimerKind::Wall) {
    benchmark.prepare(inputs);
    testbed_.synchronize();
    const Stopwatch clock;
    benchmark.run();
    testbed_.synchronize();
    Reading reading{clock.us()};
    reading.is_disturbed = waits.longest_wait_us() > HARMLESS_WAIT * reading.us;
    then();
    return reading;
  }
  if (kind_ != TimerKind::Graph) return queued_sample(benchmark, inputs, then);
  testbed_.synchronize();
  const c10::StreamGuard on_capture_stream(instruments_->graphs->stream());
  return queued_sample(benchmark, inputs, then);
}

Reading Timer::queued_sample(Benchmark& benchmark, const Inputs& inputs,
                             const std::function<void()>& then) {
  RunQueueWatch& waits = testbed_.run_queue;
  Tracer* tracer = kind_ == TimerKind::Kernel ? instruments_->tracer.get() : nullptr;
  GraphRecorder* graphs = kind_ == TimerKind::Graph ? instruments_->graphs.get() : nullptr;
  // Behind the first stall the new inputs arrive late, so work that jumps the queue by way of
  // another stream gets the old ones, and fails its check. The second hides the launch.
  const Stopwatch queueing;
  testbed_.stall(stall_for(queueing_us_));
  benchmark.prepare(inputs);
  if (graphs != nullptr) capture_call(benchmark, *graphs);
  is_cold(kind_) ? testbed_.flush_cache() : benchmark.run();
  if (is_cold(kind_)) waits.restart();
  testbed_.stall(stall_for(launch_us_));
  const Stopwatch launch;
  testbed_.start_clock();
  if (tracer != nullptr) tracer->begin_call(Tracer::Detail::Times);
  for (int i = 0; i < repeats_; ++i) graphs != nullptr ? graphs->replay() : benchmark.run();
  if (tracer != nullptr) tracer->end_call();
  if (!testbed_.device().is_cpu()) {
    launch_us_ = launch.us();
    queueing_us_ = queueing.us();
  }
  double waited_us = 0;
  Reading reading = testbed_.stop_clock([&] {
    waited_us = waits.longest_wait_us();
    then();
  });
  if (tracer != nullptr) {
    reading.us = traced_us(*tracer);
    reading.uncovered_us = 0;  // the trace has every stream
  }
  const bool has_host_time = testbed_.device().is_cpu() || !reading.launch_hidden;
  reading.is_disturbed = has_host_time && waited_us > HARMLESS_WAIT * reading.us;
  reading.us /= repeats_;
  return reading;
}

}  // namespace flbench::harness
