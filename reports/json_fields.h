// SPDX-License-Identifier: Apache-2.0
// Reads the fields of other people's JSON. A null counts as absent. A value of the wrong type
// throws std::invalid_argument, which names the field.
#pragma once

#include <optional>

#include "reports/run.h"

namespace flbench::fields {

std::string text(const Json& object, const char* name);
std::string required_text(const Json& object, const char* name);
std::optional<double> number(const Json& object, const char* name);
const Json& list(const Json& object, const char* name);
const Json& object(const Json& object, const char* name);

/// Throws unless `value` is a time that a ratio can be taken of.
double positive_time(double value, const char* name);

}  // namespace flbench::fields
