// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>

#include "reports/run/run.h"

namespace flbench {

/// For the variants of one case: a row for each of these keys that any has. Empty if none has any.
std::string metric_table(std::span<const Result> variants, const std::vector<std::string>& keys);

}  // namespace flbench
