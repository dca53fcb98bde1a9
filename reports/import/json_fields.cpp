// SPDX-License-Identifier: Apache-2.0
#include "reports/import/json_fields.h"

#include <fmt/format.h>

namespace flbench::fields {
namespace {

const Json& typed(const Json& object, const char* name, const Json& absent) {
  if (!object.is_object()) {
    throw std::invalid_argument(
        fmt::format("expected an object with '{}', and found a JSON {}", name, object.type_name()));
  }
  const auto found = object.find(name);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): no caller passes a temporary
  if (found == object.end() || found->is_null()) return absent;
  if (found->type() == absent.type() || (found->is_number() && absent.is_number())) return *found;
  throw std::invalid_argument(
      fmt::format("'{}' must be a JSON {}, not {}", name, absent.type_name(), found->type_name()));
}

}  // namespace

std::string text(const Json& object, const char* name) {
  static const Json absent = "";
  return typed(object, name, absent);
}

std::string required_text(const Json& object, const char* name) {
  std::string value = text(object, name);
  if (value.empty()) throw std::invalid_argument(fmt::format("'{}' is missing", name));
  return value;
}

std::optional<double> number(const Json& object, const char* name) {
  static const Json absent = 0;
  const Json& value = typed(object, name, absent);
  return &value == &absent ? std::nullopt : std::optional(value.get<double>());
}

const Json& list(const Json& object, const char* name) {
  static const Json absent = Json::array();
  return typed(object, name, absent);
}

const Json& object(const Json& object, const char* name) {
  static const Json absent = Json::object();
  return typed(object, name, absent);
}

double positive_time(double value, const char* name) {
  if (is_time(value)) return value;
  throw std::invalid_argument(
      fmt::format("'{}' holds {}, which is not a positive time", name, value));
}

}  // namespace flbench::fields
