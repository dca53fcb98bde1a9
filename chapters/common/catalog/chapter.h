// SPDX-License-Identifier: Apache-2.0
// Each chapter's metrics.cpp adds it to the catalog, which the command loads as a module.
#pragma once

#include "reports/chapters/catalog.h"

namespace flbench::chapters {

/// Returns true, so that it can initialize a static.
bool add_chapter(Chapter chapter);

/// The maximum, or NaN if any value is NaN.
double largest(std::initializer_list<double> values);

}  // namespace flbench::chapters
