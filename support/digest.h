// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <string_view>

namespace flbench {

/// XXH64 as sixteen hexadecimal digits. Digests are stored in run files and in the names of cached
/// files, so they must be the same in every build.
std::string digest(std::string_view bytes);

}  // namespace flbench
