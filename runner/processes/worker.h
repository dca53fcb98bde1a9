// SPDX-License-Identifier: Apache-2.0
// A worker process. It and whatever it starts end with this object, or with this process.
#pragma once

#include <stdexcept>

#include "reports/run/protocol.h"
#include "runner/processes/child_process.h"

namespace flbench::runner {

/// The worker crashed, hung or reported a fatal error. `what()` can follow a variant's name.
class WorkerLost : public std::runtime_error {
 public:
  WorkerLost(const std::string& cause, std::string culprit)
      : std::runtime_error(cause), variant(std::move(culprit)) {}

  std::string variant;  ///< The variant that was running; empty if none.
};

class Worker {
 public:
  /// Throws std::invalid_argument if it cannot start with these settings.
  explicit Worker(const protocol::Settings& settings);
  Worker(const protocol::Settings& settings, const Invocation& command);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  const Json& environment() const { return start_reply_.at("environment"); }
  /// The whole reply to "start".
  const Json& start_reply() const { return start_reply_; }

  /// Throws std::invalid_argument for bad input, WorkerLost, or Interrupted.
  Json ask(const Json& request, double timeout_seconds);

 private:
  explicit Worker(const Invocation& command);
  std::string receive(double timeout_seconds);
  WorkerLost lost(const std::string& cause) const;

  Channel socket_ = Channel::socket_pair();  ///< The first end is this process's.
  Descriptor breadcrumb_;
  ChildProcess process_;
  Json start_reply_;
};

/// For requests that run no kernel. It allows for loading PyTorch from a slow disk.
inline constexpr double START_TIMEOUT_SECONDS = 600;

}  // namespace flbench::runner
