// SPDX-License-Identifier: Apache-2.0
// Takes every selected case through its rounds. A round is one worker that visits each case in
// turn, so a slow spell of the machine falls on one round of many cases, where it shows as noise,
// and not on all rounds of one, where it would pass for a change.
#pragma once

#include <functional>

#include "runner/ledger.h"
#include "runner/shard.h"
#include "runner/worker.h"

namespace flbench::runner {

struct SweepOptions {
  protocol::Settings settings;
  protocol::Selection selection;
  size_t rounds = 3;
  double timeout_seconds = 300;  ///< For one round of one case.
  Shard shard;
  std::string program = "flbench";  ///< For replay commands.
};

class Sweep {
 public:
  /// Lists the cases and runs none. Throws std::invalid_argument.
  explicit Sweep(SweepOptions options);

  Ledger& ledger() { return ledger_; }
  /// Calls `checkpoint` after each round of each case. Throws Interrupted.
  void run(const std::function<void()>& checkpoint);

 private:
  struct Planned {
    Case of;
    std::vector<std::string> variants;
  };

  std::vector<std::string> due(const Planned& planned, size_t round) const;
  void attempt(const Case& of, const std::vector<std::string>& variants, size_t round);
  void record(Result result);

  SweepOptions options_;
  std::optional<Worker> worker_;
  Ledger ledger_;
  std::vector<Planned> plan_;
};

}  // namespace flbench::runner
