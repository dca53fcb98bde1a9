// SPDX-License-Identifier: Apache-2.0
// One variant on its way through a round: the benchmark, and the result that it has earned so far.
#pragma once

#include "harness/lab.h"
#include "harness/registry.h"

namespace flbench::harness {

/// The device no longer works, so the process has to end.
class DeviceLost : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The user pressed Ctrl-C in a process that is theirs.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("interrupted") {}
};

/// The first line of an exception's message, with no stack trace.
std::string cause_of(const std::exception& error);

class Variant {
 public:
  Variant(Lab& lab, std::unique_ptr<Benchmark> benchmark, Result result)
      : benchmark(std::move(benchmark)), result(std::move(result)), lab_(&lab) {}

  bool is_ok() const { return result.status == Status::Ok; }

  /// Runs `step` in a profiler range, unless the variant is already out. An exception puts it out.
  void attempt(const char* phase, const std::function<void()>& step);
  /// The same, whatever the status, which is kept if it is not ok.
  void tear_down();
  /// Puts it out for what it did.
  void convict(Status status, const std::string& reason);
  /// Restores the global switches. If it had changed any, puts it out and returns false.
  bool check_switches();
  /// One more call, which is checked in full.
  Validation call_untimed(const Inputs& inputs);

  std::unique_ptr<Benchmark> benchmark;
  Result result;

 private:
  void guarded(const char* phase, const std::function<void()>& step);

  Lab* lab_;
};

/// Those of a case, before setup().
std::vector<Variant> make_variants(Lab& lab, const Case& of, const std::vector<std::string>& names);
/// The same from a suite that need not be registered.
std::vector<Variant> make_variants(Lab& lab, const Suite& from, const Case& of,
                                   const std::vector<std::string>& names);

}  // namespace flbench::harness
