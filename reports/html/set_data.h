// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/run/run.h"

namespace flbench {

/// What the page shows of a run's problems: an object for each device and timer. A solution names
/// its results by their places in the run.
Json page_sets(const Run& run);

}  // namespace flbench
