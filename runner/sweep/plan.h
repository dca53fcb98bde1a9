// SPDX-License-Identifier: Apache-2.0
// Which cases a sweep has, and which variants run in each.
#pragma once

#include "runner/processes/worker_slot.h"

namespace flbench::runner {

struct Planned {
  Case of;
  std::vector<std::string> variants;
  std::vector<std::string> kernels;  ///< Those from --kernel that have code for it.
  double calls = 0;                  ///< In a workload.
  std::string first;  ///< The first variant of a plugin's case that has no baseline or stock.
  std::string unfit;  ///< Why the device is too small for it, if it is.

  /// The variant to give this one a speedup over, besides baseline and stock. Empty for none.
  std::string versus(const std::string& variant) const;
};

/// Where there is a --kernel, cases that none has code for are left out. Throws
/// std::invalid_argument.
std::vector<Planned> plan_sweep(WorkerSlot& slot, const SweepOptions& options);

/// Whether a benchmark has this variant, chosen or not.
bool has_variant(WorkerSlot& slot, const std::string& benchmark, const std::string& variant);

/// The cases of a selection, as the worker has them.
std::vector<Planned> plan_selection(WorkerSlot& slot, const protocol::Selection& selection);

}  // namespace flbench::runner
