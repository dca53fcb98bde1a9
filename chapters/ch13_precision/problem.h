// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "chapters/common/lesson/lesson.h"

namespace flbench::chapters::precision {

/// The reference's slack is this many of fp32's units, times the size of a sum's terms.
double fp32_slack_factor(int64_t terms);

}  // namespace flbench::chapters::precision
