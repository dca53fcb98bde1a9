// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/run_queue_watch.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <utility>

namespace flbench::harness {
namespace {

constexpr const char* TASKS = "/proc/self/task";
/// What a sleeping thread may take to start on an idle CPU, which a hypervisor may have parked.
constexpr double WAKE_UP_US = 100;

}  // namespace

/// The file has the nanoseconds on a CPU, those on a run queue, and the number of turns.
bool RunQueueWatch::Thread::update() {
  std::array<char, 96> text{};
  if (pread(statistics, text.data(), text.size() - 1, 0) <= 0) return false;
  char* rest = nullptr;
  std::strtoull(text.data(), &rest, 10);
  waited_us = static_cast<double>(std::strtoull(rest, &rest, 10)) / 1e3;
  turns = static_cast<double>(std::strtoull(rest, nullptr, 10));
  return true;
}

void RunQueueWatch::close_files() {
  for (const Thread& thread : std::exchange(threads_, {})) close(thread.statistics);
}

void RunQueueWatch::restart() {
  std::error_code ignored;
  const size_t links = std::filesystem::hard_link_count(TASKS, ignored);
  const bool are_as_many = std::exchange(task_links_, links) == links;
  if (are_as_many && std::ranges::all_of(threads_, &Thread::update)) return;
  close_files();
  for (const auto& task : std::filesystem::directory_iterator(TASKS, ignored)) {
    const int file = open((task.path() / "schedstat").c_str(), O_RDONLY | O_CLOEXEC);
    if (file >= 0) threads_.emplace_back(Thread{file}).update();
  }
}

double RunQueueWatch::longest_wait_us() const {
  double longest = 0;
  for (const Thread& before : threads_) {
    Thread after = before;
    after.update();
    const double excused_us = WAKE_UP_US * (after.turns - before.turns);
    longest = std::max(longest, after.waited_us - before.waited_us - excused_us);
  }
  return longest;
}

}  // namespace flbench::harness
