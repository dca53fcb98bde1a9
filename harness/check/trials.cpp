// SPDX-License-Identifier: Apache-2.0
#include "harness/check/trials.h"

#include <random>
#include <thread>
#include <utility>

#include "harness/check/bits.h"
#include "harness/check/snapshot.h"
#include "harness/testbed/allocation_watch.h"

namespace flbench::harness {
namespace {

/// Long enough for the host to queue a whole call behind it.
constexpr double STALL_US = 3000;
/// How long a wrong output is watched, in case a thread is still to write it.
constexpr auto LATE_WRITE_WAIT = std::chrono::milliseconds(50);

struct Trial {
  Inputs inputs;
  /// What it means to fail here after passing the trials before.
  const char* meaning = "";
  /// The inputs are still on their way when the call is made.
  bool is_stalled = false;
};

std::vector<Trial> trials_for(const Lab& lab, bool thorough) {
  const uint32_t standard = lab.settings().seed;
  if (!thorough) return {{{standard}}};
  const uint32_t fresh = standard + 1 + std::random_device()() % (UINT32_MAX - 1);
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

/// Equal for equal outputs, and cheaper to keep than they are.
std::vector<int64_t> fingerprint(const spec::Tensors& outputs) {
  std::vector<int64_t> sums;
  for (const at::Tensor& output : outputs) {
    if (!output.defined()) continue;
    const at::Tensor bits = bits_of(output);
    sums.push_back(bits.sum(bits.scalar_type()).item<int64_t>());
  }
  return sums;
}

class Examiner {
 public:
  Examiner(Testbed& testbed, Contender& contender, bool is_thorough)
      : testbed_(testbed), contender_(contender), is_thorough_(is_thorough) {}

  void examine(const Trial& trial) {
    contender_.attempt("verify", [&] { judge(trial, call(trial)); });
  }

 private:
  /// Returns the outputs as the caller's next operation would find them.
  Snapshot call(const Trial& trial) {
    Benchmark& benchmark = *contender_.benchmark;
    if (trial.is_stalled) {
      benchmark.prepare({trial.inputs.seed});  // another variant may have left these very inputs
      testbed_.synchronize();
      testbed_.stall(STALL_US);
      benchmark.prepare(trial.inputs);
      benchmark.run();
      return Snapshot(benchmark.outputs(), Extent::Everything);
    }
    benchmark.prepare(trial.inputs);
    testbed_.synchronize();
    const bool has_raw_blocks = is_thorough_ && testbed_.install_hooks();
    {
      const AllocationWatch watch;
      benchmark.run();
    }
    note_memory(has_raw_blocks);
    return Snapshot(benchmark.outputs(), Extent::Everything);
  }

  /// The least of the trials leaves out what a library allocates once.
  void note_memory(bool has_raw_blocks) {
    const auto [of_tensors, total] = AllocationWatch::peak();
    least_.of_tensors = std::min(least_.of_tensors, of_tensors);
    least_.total = std::min(least_.total, total);
    metrics::Metrics& figures = contender_.result.metrics;
    figures[PEAK_BYTES] = static_cast<double>(least_.total);
    if (has_raw_blocks) figures[RAW_BYTES] = static_cast<double>(least_.total - least_.of_tensors);
  }

  void judge(const Trial& trial, const Snapshot& at_return) {
    Benchmark& benchmark = *contender_.benchmark;
    testbed_.synchronize();
    Validation validation = benchmark.validate(Extent::Everything);
    const bool is_wrong = !validation.failure.empty();
    if (is_wrong) std::this_thread::sleep_for(LATE_WRITE_WAIT);

    if (!at_return.still_holds()) {
      return contender_.convict(Status::Invalid, late_write(testbed_.device()), trial.inputs);
    }
    const auto previous = std::exchange(fingerprint_, fingerprint(benchmark.outputs()));
    if (is_first_) contender_.result.metrics.merge(validation.accuracy);
    if (is_wrong) {
      const bool is_replay = !trial.is_stalled && !previous.empty() && previous == fingerprint_;
      const char* meaning =
          is_replay ? "it replays an earlier output after its inputs change: " : trial.meaning;
      return contender_.convict(trial.is_stalled ? Status::Invalid : Status::Wrong,
                                meaning + validation.failure, trial.inputs);
    }
    if (std::exchange(is_first_, false)) contender_.result.kernel = benchmark.kernel();
  }

  Testbed& testbed_;
  Contender& contender_;
  bool is_thorough_;
  std::vector<int64_t> fingerprint_;
  AllocationWatch::Peak least_{SIZE_MAX, SIZE_MAX};
  bool is_first_ = true;
};

}  // namespace

void run_trials(const Lab& lab, std::span<Contender> contenders, bool thorough) {
  std::vector<Examiner> examiners;
  examiners.reserve(contenders.size());
  for (Contender& contender : contenders)
    examiners.emplace_back(lab.testbed(), contender, thorough);
  // Trial by trial, so that the variants share each reference.
  for (const Trial& trial : trials_for(lab, thorough)) {
    for (Examiner& examiner : examiners) examiner.examine(trial);
  }
}

}  // namespace flbench::harness
