// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "backends/platforms/platform.h"
#include "reports/run/protocol.h"
#include "reports/run/workload.h"
#include "runner/sweep/shard.h"

namespace flbench::runner {

struct SweepOptions {
  protocol::Settings settings;
  protocol::Selection selection;
  size_t rounds = 3;
  bool has_chosen_rounds = false;       ///< If so, there are extra ones only on request.
  std::optional<double> extra_seconds;  ///< For extra rounds.
  double timeout_seconds = 300;         ///< For one round of one case.
  Shard shard;
  std::string program = "flbench";          ///< For replay commands.
  std::vector<std::string> kernels;         ///< As typed after --kernel.
  std::vector<std::string> solution_paths;  ///< As typed after --solutions.
  std::optional<Workload> workload;         ///< Its cases, in place of the selection's parameters.
  std::string workload_path;
  std::filesystem::path prefix = install_prefix();  ///< The build whose workers run.

  /// With --problem, --kernel names a solution too.
  std::vector<std::string> solutions() const;
  /// The files that the sweep reads, and that no output may replace.
  std::vector<std::string> inputs() const;
};

/// A command that shows a failure again.
std::string replay_command(const Result& result, const SweepOptions& options);

}  // namespace flbench::runner
