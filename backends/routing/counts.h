// SPDX-License-Identifier: Apache-2.0
// Counts of which kernel ran, and of which declined and why.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace flbench::routing {

struct Outcome {
  std::string op;
  std::string platform;
  std::string variant;
  bool declined = false;
  std::string detail;  ///< The kernel's name, or its reason for declining.
};

class Counter {
 public:
  explicit Counter(Outcome outcome) : outcome_(std::move(outcome)) {}

  /// Also writes a line to standard error under FLAGOS_LOG_DISPATCH.
  void add();
  void reset() { calls_ = 0; }
  int64_t calls() const { return calls_; }
  const Outcome& outcome() const { return outcome_; }

 private:
  Outcome outcome_;
  std::atomic<int64_t> calls_ = 0;
};

/// The counter of an outcome. It lives as long as the process, so a hot path may keep it.
Counter& counter(std::string_view op, std::string_view platform, std::string_view variant,
                 bool declined, std::string_view detail);

struct Count {
  const Outcome* outcome;  ///< One address per distinct outcome, for the life of the process.
  int64_t calls;
};

/// Every outcome that has happened since the last reset, by operator.
std::vector<Count> counts();
void reset_counts();

}  // namespace flbench::routing
