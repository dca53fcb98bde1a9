// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/routed_operator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <mutex>
#include <set>

namespace flbench::routing {
namespace {

struct Directory {
  std::mutex mutex;
  std::map<std::string_view, const RoutedOperator*> by_any_name;
};

Directory& directory() {
  static auto& instance = *new Directory;
  return instance;
}

}  // namespace

void add_operator(const RoutedOperator& op) {
  const std::lock_guard lock(directory().mutex);
  directory().by_any_name[op.name()] = &op;
  if (!op.aten().name.empty()) directory().by_any_name[op.aten().name] = &op;
}

const RoutedOperator* find_operator(std::string_view name) {
  const std::lock_guard lock(directory().mutex);
  const auto found = directory().by_any_name.find(name);
  return found == directory().by_any_name.end() ? nullptr : found->second;
}

std::string operator_names() {
  const std::lock_guard lock(directory().mutex);
  std::set<std::string> names;
  for (const auto& [name, op] : directory().by_any_name) names.insert(op->name());
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace flbench::routing
