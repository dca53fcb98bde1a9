// SPDX-License-Identifier: Apache-2.0
// The chapters' metric helpers, applied to a run.
#pragma once

#include "reports/run.h"

namespace flbench::chapters {

/// Works out each chapter's figures afresh. A result that is not ok keeps none.
void add_figures(Run& run);

/// A table for each case of a chapter, and for any other that has a counter set's readings.
std::string figure_report(const Run& run);

}  // namespace flbench::chapters
