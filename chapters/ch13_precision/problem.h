// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "chapters/common/cpp/definition.h"

namespace flbench::chapters::precision {

/// The reference's tolerance is this many of fp32's units, times the size of a sum's terms.
double fp32_tolerance_factor(int64_t terms);

}  // namespace flbench::chapters::precision
