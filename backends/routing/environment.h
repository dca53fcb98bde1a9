// SPDX-License-Identifier: Apache-2.0
// Environment variables. An empty one counts as unset.
#pragma once

#include <cstdlib>
#include <string_view>

namespace flbench::routing {

inline std::string_view env_value(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline bool env_is_on(const char* name) {
  const std::string_view value = env_value(name);
  return !(value.empty() || value == "0" || value == "false" || value == "False" || value == "off");
}

}  // namespace flbench::routing
