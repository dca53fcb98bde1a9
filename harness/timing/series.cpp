// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/series.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/check/snapshot.h"
#include "harness/timing/capture.h"
#include "metrics/derived.h"

namespace flbench::harness {
namespace {

constexpr double MIN_WARMUP_US = 10'000;
constexpr size_t MIN_SAMPLES = 5;
constexpr size_t MIN_SAMPLES_TO_BE_TIGHT = 15;
constexpr size_t MAX_SAMPLES = 2000;
/// Past its budget, a series that lacks undisturbed samples goes on until it meets one of these.
constexpr size_t MAX_TRIES = 60;
constexpr double MAX_RETAKING_US = 500'000;
constexpr double NOTABLE_DRIFT = 0.05;
constexpr double NOTABLE_SPREAD_PCT = 100;
/// Work that goes on after the clock stops counts once it passes both of these.
constexpr double UNCOVERED_US = 10;
constexpr double UNCOVERED_SHARE = 0.1;
constexpr uint32_t COVERAGE_PAIRS = 15;
constexpr double LINGER_US = 200;
/// Apart from those of the trials and of each other.
constexpr uint32_t FIRST_SAMPLE_SHUFFLE = 3;
constexpr uint32_t FIRST_WARMUP_SHUFFLE = FIRST_SAMPLE_SHUFFLE + MAX_SAMPLES + 1;

}  // namespace

void attempt_timing(Variant& variant, const char* phase, const std::function<void()>& step) {
  variant.attempt(phase, [&] {
    try {
      step();
    } catch (const Untimeable& error) {
      variant.result.reject(Status::Skipped, error.what());
    }
  });
}

std::optional<Reading> Series::checked_sample(const Inputs& inputs, Extent extent) {
  // A snapshot may hide another stream's work behind its own, so half of the samples go without.
  std::optional<Snapshot> at_return;
  const Reading reading = timer_.sample(*variant_.benchmark, inputs, [&] {
    if (inputs.shuffle % 2 == 1) at_return.emplace(variant_.benchmark->outputs(), Extent::Spot);
  });
  if (!variant_.check_switches()) return std::nullopt;
  if (at_return && !at_return->still_holds()) {
    variant_.convict(Status::Invalid, late_write(lab_.device()));
    return std::nullopt;
  }
  const Validation validation = variant_.benchmark->validate(extent);
  if (!validation.failure.empty() && variant_.benchmark->reference_holds())
    judge_failure(inputs, validation);
  return variant_.is_ok() ? std::optional(reading) : std::nullopt;
}

/// How many samples there are is a matter of chance, and a verdict on accuracy must not be. So a
/// narrow miss counts only if the inputs of the first trial now fail too, or give the very same
/// output.
void Series::judge_failure(const Inputs& inputs, const Validation& validation) {
  const Checksums failing(variant_.benchmark->outputs());
  const bool has_changed = !variant_.call_untimed({lab_.settings().seed}).failure.empty();
  const bool is_replay = failing.matches(Checksums(variant_.benchmark->outputs()));
  if (!has_changed && !is_replay && validation.excess <= GROSS_EXCESS) return;
  // A graph leaves out whatever the host does in a call.
  if (timer_.kind() == TimerKind::Graph && !has_changed &&
      variant_.call_untimed(inputs).failure.empty()) {
    throw Untimeable(uncapturable("the call is right, and its replay is not"));
  }
  const char* meaning =
      has_changed ? "it is right while it is verified and wrong once timing starts: "
      : is_replay ? "it replays an earlier output once timing starts: "
      : variant_.call_untimed(inputs).failure.empty()
          ? "it is wrong once timing starts, though not in every call on the same inputs: "
          : "it is wrong in a timed call, on inputs that it has not seen before: ";
  variant_.convict(Status::Wrong, meaning + validation.failure);
}

void Series::warm_up() {
  attempt_timing(variant_, "warmup", [&] {
    const Config config = variant_.benchmark->config();
    const int least = config.min_warmup();
    const int asked =
        lab_.settings().warmup >= 0 ? lab_.settings().warmup : config.warmup.value_or(least);
    Result& result = variant_.result;
    if (asked < least)
      result.warn(fmt::format("warmup raised: from {} to the minimum of {}", asked, least));

    const Stopwatch clock;
    for (int i = 0; i < std::max(asked, least) || clock.us() < MIN_WARMUP_US; ++i) {
      const Inputs inputs{lab_.settings().seed, FIRST_WARMUP_SHUFFLE + i};
      result.warmup += timer_.calls();
      const auto reading = checked_sample(inputs, Extent::Spot);
      if (!reading) return;
      timer_.calibrate(reading->us);
    }
  });
}

std::optional<double> Series::take(const std::optional<Inputs>& checked_in_full) {
  const Stopwatch clock;
  const bool is_retake = !has_budget();
  const auto shuffle = static_cast<uint32_t>(FIRST_SAMPLE_SHUFFLE + readings_.size());
  const Inputs inputs = checked_in_full.value_or(Inputs{lab_.settings().seed, shuffle});
  const Extent extent = checked_in_full ? Extent::Everything : Extent::Spot;
  attempt_timing(variant_, "sample", [&] {
    if (const auto reading = checked_sample(inputs, extent)) readings_.push_back(*reading);
  });
  if (is_retake) retaking_us_ += clock.us();
  spent_us_ += clock.us();
  if (!variant_.is_ok() || readings_.back().is_disturbed) return std::nullopt;
  return readings_.back().us;
}

void Series::keep(double us) {
  const double rounded = std::round(us * 1e3) / 1e3;
  if (rounded > 0) samples_us_.push_back(rounded);
}

bool Series::may_go_on() const {
  if (!variant_.is_ok() || readings_.size() >= MAX_SAMPLES) return false;
  if (has_budget()) return true;
  return !has_enough_undisturbed() && readings_.size() < MAX_TRIES &&
         retaking_us_ < MAX_RETAKING_US;
}

bool Series::has_budget() const {
  return readings_.size() < MIN_SAMPLES || spent_us_ < 1e6 * lab_.settings().budget_seconds;
}

bool Series::has_enough_undisturbed() const {
  return samples_us_.size() >= MIN_SAMPLES || 2 * samples_us_.size() > readings_.size();
}

void Series::settle_disturbance(const Neighbours& neighbours) {
  Result& result = variant_.result;
  // With nobody else to wait for, the waits of most samples are the kernel's own doing.
  const bool is_own_doing = !neighbours.share_cpus && 2 * samples_us_.size() <= readings_.size();
  const bool lacks_samples = neighbours.share_cpus && !has_enough_undisturbed();
  if (is_own_doing || lacks_samples) {
    samples_us_.clear();
    for (const Reading& reading : readings_) keep(reading.us);
  }
  if (lacks_samples || neighbours.share_gpu) result.disturbed_rounds = {0};
}

bool Series::is_tight() const {
  if (samples_us_.size() < MIN_SAMPLES_TO_BE_TIGHT) return false;
  const auto [low, high] = metrics::median_interval(samples_us_);
  return 100 * (high - low) / 2 <= lab_.settings().precision_pct * metrics::median(samples_us_);
}

void Series::check_coverage() {
  std::vector<double> waits;
  waits.reserve(readings_.size());
  for (const Reading& reading : readings_) waits.push_back(reading.uncovered_us);
  const double least = std::max(UNCOVERED_US, UNCOVERED_SHARE * metrics::median(samples_us_));
  // Noise only ever lengthens a wait, so the lower quartile is what the kernel itself leaves.
  const double suspected = metrics::quantile(waits, 0.25);
  if (suspected <= least) return;

  // The driver also takes its time now and then. The control keeps the current stream busy for
  // longer: another stream's work then ends unseen, while the driver's delay stays.
  std::vector<double> plain;
  std::vector<double> control;
  Benchmark& benchmark = *variant_.benchmark;
  const auto linger = [&] { lab_.testbed().stall(4 * suspected + LINGER_US); };
  for (uint32_t i = 0; i < COVERAGE_PAIRS; ++i) {
    plain.push_back(timer_.sample(benchmark, {lab_.settings().seed, 2 * i}).uncovered_us);
    control.push_back(
        timer_.sample(benchmark, {lab_.settings().seed, 2 * i + 1}, linger).uncovered_us);
  }
  const double overhang = metrics::quantile(plain, 0.25) - metrics::quantile(control, 0.75);
  if (overhang <= least) return;
  variant_.result.reject(Status::Invalid,
                         fmt::format("the GPU stays busy for {:.0f} us after the clock stops, so "
                                     "the time misses work left to a side stream",
                                     overhang));
}

void Series::finish(const Neighbours& neighbours) {
  Result& result = variant_.result;
  if (variant_.is_ok()) settle_disturbance(neighbours);
  if (variant_.is_ok() && samples_us_.empty())
    result.reject(Status::Failed, "the timer gave no samples");
  attempt_timing(variant_, "probe", [&] { check_coverage(); });
  if (!variant_.is_ok()) return;
  if (2 * std::ranges::count(readings_, false, &Reading::launch_hidden) > std::ssize(readings_)) {
    result.warn("launch cost is in the time: the call synchronizes, or is slow to queue its work");
  }
  if (const double drift = metrics::drift(samples_us_); std::abs(drift) > NOTABLE_DRIFT) {
    result.warn(
        fmt::format("drift after warmup: the time moved by {:+.0f}% within a round; raise "
                    "--warmup, or quieten the machine",
                    100 * drift));
  }
  const auto spread = metrics::find(metrics::time_metrics({samples_us_}), "time.spread_pct");
  if (spread > NOTABLE_SPREAD_PCT && result.disturbed_rounds.empty()) {
    result.warn(
        fmt::format("unsteady time: the samples of a round spread by {:.0f}%, so their median says "
                    "little of a typical call",
                    *spread));
  }
  result.samples_us = {samples_us_};
}

}  // namespace flbench::harness
