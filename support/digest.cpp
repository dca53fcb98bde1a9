// SPDX-License-Identifier: Apache-2.0
#include "support/digest.h"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#define XXH_NO_XXH3  // it would include every SIMD intrinsic
#include <xxhash.h>

namespace flbench {

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", XXH64(bytes.data(), bytes.size(), 0));
}

}  // namespace flbench
