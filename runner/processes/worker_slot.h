// SPDX-License-Identifier: Apache-2.0
// The worker of a sweep: started when it is needed, and again after it is lost.
#pragma once

#include "runner/processes/worker.h"
#include "runner/sweep/user_code.h"

namespace flbench::runner {

class WorkerSlot {
 public:
  /// Compiles the user's files, and starts the first. Throws std::invalid_argument.
  explicit WorkerSlot(const SweepOptions& options);

  /// With the platform settled, and libraries in place of source files.
  const protocol::Settings& settings() const { return settings_; }
  const Json& environment() const { return environment_; }
  /// The variants that come from --kernel, in its order.
  const std::vector<std::string>& kernels() const { return kernels_; }

  UserCode& code() { return code_; }

  Worker& worker();
  bool has_worker() const { return worker_.has_value(); }
  void stop_worker() { worker_.reset(); }
  /// Applies to workers that start later.
  void set_budget(double seconds) { settings_.budget_seconds = seconds; }

  /// With --problem, compiles the solutions to these side by side, before anything is timed.
  void build_solutions(const std::set<std::string>& problems);

  /// A result for at least one of the variants. If the worker is lost, it is the culprit's.
  Run measure(const Case& of, const std::vector<std::string>& variants, bool thorough);

 private:
  Run measure_together(const Case& of, const std::vector<std::string>& variants, bool thorough);

  protocol::Settings settings_;
  Invocation command_;
  double timeout_seconds_;
  UserCode code_;
  std::optional<Worker> worker_;
  bool has_measured_ = false;  ///< Of this worker.
  Json environment_;
  std::vector<std::string> kernels_;
};

}  // namespace flbench::runner
