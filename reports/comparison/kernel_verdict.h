// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/comparison/comparison.h"

namespace flbench {

struct KernelVerdict {
  std::string text;  ///< Empty if there is nothing to compare.
  ExitStatus exit_status = EXIT_FINE;
};

/// Judges each --kernel against the first, as compare-runs would judge two runs.
KernelVerdict judge_kernels(const Run& run, const CompareOptions& options);

}  // namespace flbench
