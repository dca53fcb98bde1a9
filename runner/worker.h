// SPDX-License-Identifier: Apache-2.0
// A worker process. It and whatever it starts end with this object, or with this process.
#pragma once

#include <sys/types.h>

#include <stdexcept>

#include "reports/protocol.h"
#include "runner/lifeline.h"
#include "runner/process.h"

namespace flbench::runner {

/// The worker crashed, hung or gave up. `what()` reads on from a variant's name.
class WorkerLost : public std::runtime_error {
 public:
  WorkerLost(const std::string& cause, std::string culprit)
      : std::runtime_error(cause), variant(std::move(culprit)) {}

  std::string variant;  ///< The one it was in; empty if none.
};

class Worker {
 public:
  /// Throws std::invalid_argument if it cannot start with these settings.
  explicit Worker(const protocol::Settings& settings);
  Worker(const protocol::Settings& settings, const Invocation& command);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  const Json& environment() const { return greeting_.at("environment"); }
  /// Its whole reply to "start".
  const Json& greeting() const { return greeting_; }

  /// Throws std::invalid_argument for bad input, WorkerLost, or Interrupted.
  Json ask(const Json& request, double timeout_seconds);

 private:
  explicit Worker(const Invocation& command);
  std::string receive(double timeout_seconds);
  /// A child that it forked may keep the socket open, so the socket does not tell.
  bool has_ended() const;
  /// Returns the wait status.
  int stop();
  WorkerLost lost(const std::string& cause) const;

  Lifeline lifeline_;
  pid_t pid_ = -1;
  int socket_ = -1;
  int breadcrumb_ = -1;
  Json greeting_;
};

/// For requests that run no kernel. It allows for loading PyTorch from a slow disk.
inline constexpr double START_TIMEOUT_SECONDS = 600;

}  // namespace flbench::runner
