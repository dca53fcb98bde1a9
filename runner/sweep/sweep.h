// SPDX-License-Identifier: Apache-2.0
// Takes every selected case through its rounds. A round is one worker that visits each case in
// turn, so a slow period of the machine falls on one round of many cases, where it shows as noise,
// and not on all rounds of one, where it would pass for a change.
#pragma once

#include <functional>

#include "runner/sweep/result_store.h"
#include "runner/sweep/screening.h"

namespace flbench::runner {

class Sweep {
 public:
  /// Lists the cases and runs none. Throws std::invalid_argument.
  explicit Sweep(SweepOptions options);

  ResultStore& store() { return store_; }
  WorkerSlot& slot() { return slot_; }
  /// It may be narrowed before the first round.
  std::vector<Planned>& plan() { return plan_; }

  /// Of all the shards.
  size_t case_count() const { return case_count_; }

  /// Resumes an earlier run. Throws std::invalid_argument if that was measured with another
  /// device, build, seed or code of the user's.
  void resume(Run earlier);

  /// Calls `checkpoint` after each round of each case. Throws Interrupted.
  void run(const std::function<void()>& checkpoint);
  /// The same for one round, counted from 0. It leaves no worker running.
  void run_round(size_t round, const std::function<void()>& checkpoint);
  /// One more short round of those cases, unless they have MAX_ROUNDS, while `may_continue`.
  /// Returns whether there was any.
  bool run_extra_round(const std::set<Case>& cases, const std::function<bool()>& may_continue,
                       const std::function<void()>& checkpoint);

  /// False if all of its rounds were in the run that it resumed.
  bool has_measured() const { return has_measured_; }

 private:
  std::vector<std::string> due(const Planned& planned, size_t round) const;
  void begin();
  void visit(const Planned& planned, size_t round, const std::function<void()>& checkpoint);
  void attempt(const Planned& planned, const std::vector<std::string>& variants, size_t round);
  void record(const Planned& planned, Result result);

  SweepOptions options_;
  WorkerSlot slot_;
  ResultStore store_;
  std::vector<Planned> plan_;
  std::vector<Planned> unfit_;
  size_t case_count_ = 0;
  bool has_measured_ = false;
  std::optional<Screening> screening_;
};

}  // namespace flbench::runner
