// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/timer.h"

#include <fmt/format.h>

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

}  // namespace

TimerKind parse_timer(const std::string& name) {
  if (name == "cold") return TimerKind::Cold;
  if (name == "hot") return TimerKind::Hot;
  if (name == "wall") return TimerKind::Wall;
  throw std::invalid_argument(fmt::format("unknown timer '{}'; use cold, hot or wall", name));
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

  // Behind the first stall the new inputs arrive late, so work that jumps the queue by way of
  // another stream gets the old ones, and fails its check. The second hides the launch.
  const Stopwatch queueing;
  testbed_.stall(stall_for(queueing_us_));
  benchmark.prepare(inputs);
  kind_ == TimerKind::Cold ? testbed_.flush_cache() : benchmark.run();
  if (kind_ == TimerKind::Cold) waits.restart();
  testbed_.stall(stall_for(launch_us_));
  const Stopwatch launch;
  testbed_.start_clock();
  for (int i = 0; i < repeats_; ++i) benchmark.run();
  if (!testbed_.device().is_cpu()) {
    launch_us_ = launch.us();
    queueing_us_ = queueing.us();
  }
  double waited_us = 0;
  Reading reading = testbed_.stop_clock([&] {
    waited_us = waits.longest_wait_us();
    then();
  });
  const bool has_host_time = testbed_.device().is_cpu() || !reading.launch_hidden;
  reading.is_disturbed = has_host_time && waited_us > HARMLESS_WAIT * reading.us;
  reading.us /= repeats_;
  return reading;
}

}  // namespace flbench::harness
