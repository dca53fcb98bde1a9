// SPDX-License-Identifier: Apache-2.0
// The chapters' metric helpers, applied to a run.
#pragma once

#include "reports/chapters/catalog.h"
#include "reports/run/run.h"

namespace flbench::chapters {

/// Recomputes each chapter's figures. A result that is not ok keeps none.
void add_figures(Run& run, const Catalog& catalog);

/// A table for each case of a chapter, and for any other that has a counter set's readings.
std::string figure_report(const Run& run, const Catalog& catalog);

}  // namespace flbench::chapters
