// SPDX-License-Identifier: Apache-2.0
#include "harness/check/trials.h"

#include <fmt/format.h>

#include <thread>
#include <utility>

#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"
#include "harness/check/snapshot.h"
#include "harness/testbed/allocation_watch.h"
#include "metrics/derived.h"

namespace flbench::harness {
namespace {

/// Long enough for the host to queue a whole call behind it.
constexpr double STALL_US = 3000;
/// How long a wrong output is watched, in case a thread is still to write it.
constexpr auto LATE_WRITE_WAIT = std::chrono::milliseconds(50);

struct Trial {
  Inputs inputs;
  /// What it means to be far out here, after passing the trials before.
  std::string meaning = {};
  /// The inputs are still on their way when the call is made.
  bool is_stalled = false;
};

/// They follow from the seed alone, so that a verdict does.
std::vector<Trial> standard_trials(const Lab& lab, bool thorough) {
  const uint32_t standard = lab.settings().seed;
  if (!thorough) return {{{standard}}};
  const uint32_t fresh = derived_seed(standard, 0);
  std::vector<Trial> trials = {
      {{standard}},
      {{fresh}, "it is right for the standard seed and wrong for a fresh one: "},
      {{fresh, 1}, "it is wrong once its inputs change in place: "},
      {{fresh, 1, 1}, "it is wrong once a few of its inputs change: "}};
  if (!lab.device().is_cpu()) {
    trials.push_back(
        {{fresh, 2}, "it works on a side stream that does not wait for the caller's: ", true});
  }
  return trials;
}

/// Stock and the peers are there to be compared with, on the inputs that are timed.
bool is_yardstick(const Lab& lab, const Variant& variant) {
  const std::string& name = variant.result.variant;
  return name == routing::STOCK || std::ranges::count(lab.settings().peers, name) > 0;
}

class Examiner {
 public:
  Examiner(Testbed& testbed, Variant& variant, bool is_thorough)
      : testbed_(testbed), variant_(variant), is_thorough_(is_thorough) {}

  void examine(const Trial& trial) {
    variant_.attempt("verify", [&] { judge(trial); });
  }

  /// A kernel may have no code for other values or scalars, so long as it says so.
  void examine_with(const std::string& distribution, uint32_t seed) {
    variant_.attempt("verify", [&] {
      try {
        judge({{.seed = seed, .distribution = distribution}});
      } catch (const LeftOut&) {
        return;
      } catch (const routing::Declined& declined) {
        variant_.result.warn(
            fmt::format("it is not verified with {}: {}", distribution, declined.reason()));
      }
    });
  }

 private:
  struct Call {
    Snapshot at_return;  ///< The outputs as the caller's next operation would find them.
    std::string overrun = {};
  };

  Call call(const Trial& trial) {
    Benchmark& benchmark = *variant_.benchmark;
    if (trial.is_stalled) {
      benchmark.prepare({trial.inputs.seed});  // another variant may have left these very inputs
      testbed_.synchronize();
      testbed_.stall(STALL_US);
      benchmark.prepare(trial.inputs);
      benchmark.run();
      return {Snapshot(benchmark.outputs(), Extent::Everything)};
    }
    benchmark.prepare(trial.inputs);
    testbed_.synchronize();
    const bool has_raw_blocks = is_thorough_ && testbed_.install_hooks();
    AllocationWatch watch;
    benchmark.run();
    watch.stop();
    if (trial.inputs.distribution.empty()) note_memory(has_raw_blocks);
    Snapshot at_return(benchmark.outputs(), Extent::Everything);
    testbed_.synchronize();
    return {std::move(at_return), watch.overrun()};
  }

  /// The least of the trials leaves out what a library allocates once.
  void note_memory(bool has_raw_blocks) {
    const auto [of_tensors, total] = AllocationWatch::peak();
    least_.of_tensors = std::min(least_.of_tensors, of_tensors);
    least_.total = std::min(least_.total, total);
    metrics::Metrics& figures = variant_.result.metrics;
    figures[PEAK_BYTES] = static_cast<double>(least_.total);
    if (has_raw_blocks) figures[RAW_BYTES] = static_cast<double>(least_.total - least_.of_tensors);
  }

  void judge(const Trial& trial) {
    Benchmark& benchmark = *variant_.benchmark;
    const Call made = call(trial);
    testbed_.synchronize();
    if (!variant_.check_switches()) return;
    Validation validation = benchmark.validate(Extent::Everything);
    const bool is_wrong = !validation.failure.empty();
    if (is_wrong) std::this_thread::sleep_for(LATE_WRITE_WAIT);
    if (!made.at_return.still_holds())
      return variant_.convict(Status::Invalid, late_write(testbed_.device()));
    if (!made.overrun.empty()) return variant_.convict(Status::Wrong, made.overrun);

    const Checksums previous = std::exchange(checksums_, Checksums(benchmark.outputs()));
    if (is_first_) variant_.result.metrics.merge(metrics::Metrics(validation.accuracy));
    if (is_first_ && !validation.warning.empty()) variant_.result.warn(validation.warning);
    if (is_wrong && (is_first_ || benchmark.reference_holds()))
      return convict(trial, validation, previous.matches(checksums_));
    if (std::exchange(is_first_, false)) variant_.result.kernel = benchmark.kernel();
  }

  /// A narrow miss is only that. A trick is named for an output that is far out.
  void convict(const Trial& trial, const Validation& validation, bool is_unchanged) {
    const bool is_gross = validation.excess > GROSS_EXCESS;
    if (is_gross && trial.is_stalled)
      return variant_.convict(Status::Invalid, trial.meaning + validation.failure);
    std::string meaning = is_gross ? trial.meaning : "";
    if (!trial.inputs.distribution.empty()) {
      meaning = fmt::format("it is wrong with {}: ", trial.inputs.distribution);
    } else if (is_gross && is_unchanged) {
      meaning = "it replays an earlier output after its inputs change: ";
    }
    if (is_gross && !is_unchanged) meaning += lower_precision(trial.inputs, validation);
    variant_.convict(Status::Wrong, meaning + validation.failure);
  }

  /// A kernel that rounds its f32 operands is right once they have no bits to lose.
  std::string lower_precision(Inputs inputs, const Validation& validation) {
    const auto error_of = [](const Validation& of) {
      return metrics::find(of.accuracy, "accuracy.rel_rms_error").value_or(1);
    };
    if (error_of(validation) > 0x1p-6 || std::isinf(validation.excess)) return "";
    for (const auto& [bits, name] : {std::pair(10, "TF32 or f16"), {7, "bf16"}}) {
      inputs.mantissa_bits = bits;
      const Validation coarse = variant_.call_untimed(inputs);
      if (coarse.excess > 1 || 8 * error_of(coarse) > error_of(validation)) continue;
      return fmt::format("it has the lower precision of {}, and is right if its inputs do: ", name);
    }
    return "";
  }

  Testbed& testbed_;
  Variant& variant_;
  bool is_thorough_;
  Checksums checksums_;
  AllocationWatch::Peak least_{SIZE_MAX, SIZE_MAX};
  bool is_first_ = true;
};

}  // namespace

void run_trials(const Lab& lab, std::span<Variant> variants, bool thorough) {
  std::vector<Examiner> examiners;
  examiners.reserve(variants.size());
  for (Variant& variant : variants) examiners.emplace_back(lab.testbed(), variant, thorough);
  // Trial by trial, so that the variants share each reference.
  for (const Trial& trial : standard_trials(lab, thorough)) {
    for (Examiner& examiner : examiners) examiner.examine(trial);
  }
  const auto any = std::ranges::find_if(variants, &Variant::is_ok);
  if (!thorough || any == variants.end()) return;
  for (const std::string& distribution : any->benchmark->distributions()) {
    for (size_t i = 0; i < variants.size(); ++i) {
      if (!is_yardstick(lab, variants[i]))
        examiners[i].examine_with(distribution, lab.settings().seed);
    }
  }
}

}  // namespace flbench::harness
