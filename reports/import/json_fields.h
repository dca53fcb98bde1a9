// SPDX-License-Identifier: Apache-2.0
// Reads the fields of other people's JSON. A null counts as absent. A value of the wrong type
// throws std::invalid_argument, which names the field.
#pragma once

#include <optional>

#include "reports/run/run.h"

namespace flbench::fields {

std::string text(const Json& object, const char* name);
std::string required_text(const Json& object, const char* name);
std::optional<double> number(const Json& object, const char* name);
const Json& list(const Json& object, const char* name);
const Json& object(const Json& object, const char* name);

/// Whether a ratio can be taken of it.
inline bool is_time(double value) {
  return value > 1e-100 && value < 1e100;
}
/// Throws unless is_time().
double positive_time(double value, const char* name);

}  // namespace flbench::fields
