// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <vector>

namespace flbench::harness {

/// How long this process's threads were ready to run and had no CPU: after a preemption, after a
/// wake-up on a busy core, or while a container's quota was spent.
class RunQueueWatch {
 public:
  RunQueueWatch() = default;
  RunQueueWatch(const RunQueueWatch&) = delete;
  RunQueueWatch& operator=(const RunQueueWatch&) = delete;
  ~RunQueueWatch() { close_files(); }

  void restart();
  /// Of any one thread since then, beyond what waking up takes on an idle machine.
  double longest_wait_us() const;

 private:
  struct Thread {
    int statistics;  ///< Its schedstat file, which stays open since opening it would slow a call.
    double waited_us = 0;
    double turns = 0;

    /// Returns false if the thread has ended.
    bool update();
  };

  void close_files();

  std::vector<Thread> threads_;
  size_t task_links_ = 0;  ///< Of the folder of threads, which has one more for each.
};

}  // namespace flbench::harness
