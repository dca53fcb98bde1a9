// SPDX-License-Identifier: Apache-2.0
// The checks that need PyTorch. They see the environment that a worker gets.
#pragma once

#include "runner/doctor/doctor.h"
#include "runner/doctor/probe.h"

namespace flbench::doctor {

class PythonChecks {
 public:
  PythonChecks(const Manifest& platform, const std::string& python);

  /// Whether it is the build's, has the platform's kernels, and sees the platform's card.
  Findings pytorch() const;
  /// The manifest's environment_check.
  Findings environment() const;
  /// Measured with the pins, and without them if the caller's environment differs.
  Findings precision() const;
  /// Runs one of flbench's own.
  Finding kernel() const;

 private:
  Finding stock_kernels() const;
  Finding device() const;
  Findings torch_location() const;
  Findings device_counts() const;
  Findings packages() const;

  /// The verdict of `judge(value)`, or a failure if the question has no answer.
  template <class Judge>
  Finding judged(const std::string& check, const std::string& question, const std::string& fix,
                 Judge judge) const;

  const Manifest& platform_;
  std::string pytorch_name_;
  runner::Invocation inherited_, pinned_;
  std::map<std::string, Answer> answers_;
};

}  // namespace flbench::doctor
