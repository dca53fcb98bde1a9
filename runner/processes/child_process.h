// SPDX-License-Identifier: Apache-2.0
// Starts a program and waits for it. Workers and run_program() both use it.
#pragma once

#include <sys/types.h>

#include <stdexcept>

#include "runner/processes/process.h"

namespace flbench::runner {

/// Owns a file descriptor. It is moved above the numbers that a child is given, so that passing one
/// descriptor never overwrites another.
class Descriptor {
 public:
  /// Throws std::system_error with errno if `number` is negative.
  explicit Descriptor(int number);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  int get() const { return number_; }
  void close();

 private:
  int number_;
};

/// The two ends of a pipe, whose first end reads, or of a socket pair.
struct Channel {
  Descriptor first;
  Descriptor second;

  static Channel pipe();
  static Channel socket_pair();
};

struct SpawnError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A program in a session of its own, so that Ctrl-C reaches only this process. Its whole process
/// group is killed when this object is destroyed, or when this process dies in any way.
class ChildProcess {
 public:
  static constexpr int DEV_NULL = -1;
  enum class Until { Line, Exit };

  /// `descriptors` maps a number in the child to one here, or to DEV_NULL. Throws SpawnError.
  ChildProcess(const Invocation& invocation, const std::map<int, int>& descriptors);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { stop(); }

  /// 0 once it is stopped.
  pid_t pid() const { return pid_; }
  /// Appends what the child writes to `text`, until it exits. With Until::Line, a newline or the
  /// end of the stream also ends the wait. Returns false on a timeout. Throws Interrupted.
  bool read(const Descriptor& from, std::string& text, Until until, double timeout_seconds) const;
  /// Kills the process group, and returns the child's wait status.
  int stop();

 private:
  /// The child stays a zombie until stop(), so that its number is not reused.
  bool has_exited() const;

  /// Nothing is written to this pipe. When either end closes, Linux sends SIGKILL to the group.
  Channel kill_pipe_ = Channel::pipe();
  pid_t pid_ = 0;
  int status_ = 0;
};

}  // namespace flbench::runner
