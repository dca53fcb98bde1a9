// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/lab.h"

namespace flbench::harness {

/// What a benchmark does against the rules, judged on its first standard case of each pass.
std::vector<std::string> audit(Lab& lab, const std::string& benchmark);

}  // namespace flbench::harness
