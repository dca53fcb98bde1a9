// SPDX-License-Identifier: Apache-2.0
// Ranges of whole numbers within a value on the command line.
#pragma once

#include <string>
#include <vector>

namespace flbench {

/// Every combination of the ranges in `text`, or `text` itself if it has none. A..B doubles from A
/// up to B, and A..B:STEP adds: "8x256..1024" gives 8x256, 8x512 and 8x1024. Throws
/// std::invalid_argument.
std::vector<std::string> expand_ranges(const std::string& text);

}  // namespace flbench
