// SPDX-License-Identifier: Apache-2.0
// A lab that Python keeps open between its calls, as python/flbench/_judge does for one solution.
#pragma once

#include "harness/lab.h"
#include "harness/timing/ceilings.h"

namespace flbench::harness::python {

class OpenLab {
 public:
  explicit OpenLab(protocol::Settings settings) : lab_(std::move(settings), Process::Python) {}

  /// Its "environment" and "device".
  Json describe() const;
  /// Names those that had been changed.
  std::string restore_switches() const { return lab_.switches().restore(); }
  /// Throws std::invalid_argument if this device has no such timer.
  void check_timer(const std::string& name) const;
  /// `request` is a case, with "variants", "thorough" and the "suite" of make_function_suite().
  /// Gives a run file's "results" and "metric_info".
  Json measure(const Json& request);
  /// The same with one "variant", for a profiler.
  void profile(const Json& request);

 private:
  Lab lab_;
  Ceilings ceilings_{lab_};
};

}  // namespace flbench::harness::python
