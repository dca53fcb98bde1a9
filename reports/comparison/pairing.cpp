// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/pairing.h"

#include <fmt/format.h>

#include <array>
#include <unordered_map>

namespace flbench {
namespace {

/// The baseline's results of one identity, and the candidate's.
using Sides = std::array<std::vector<const Result*>, 2>;

std::string identity(const Result& result) {
  std::string key;
  const auto add = [&key](const std::string& part) {
    key += std::to_string(part.size()) + ':' + part;
  };
  add(result.of.benchmark);
  add(result.variant);
  add(result.of.timer);
  for (const auto& [name, value] : result.of.params) {
    add(name);
    add(value);
  }
  return key;
}

void pair_in_order(const Sides& sides, const std::string& suffix, std::vector<ResultPair>& pairs) {
  for (size_t i = 0; i < std::max(sides[0].size(), sides[1].size()); ++i) {
    pairs.push_back({i < sides[0].size() ? sides[0][i] : nullptr,
                     i < sides[1].size() ? sides[1][i] : nullptr,
                     i == 0 ? suffix : fmt::format("{} #{}", suffix, i + 1)});
  }
}

}  // namespace

std::string ResultPair::name() const {
  const Result& result = either();
  return describe(result.of) + (result.variant.empty() ? "" : ", " + result.variant) + suffix;
}

std::vector<ResultPair> pair_results(const Run& baseline, const Run& candidate) {
  const std::array<const Run*, 2> runs = {&baseline, &candidate};
  std::vector<Sides> groups;
  std::unordered_map<std::string, size_t> positions;
  for (size_t side = 0; side < 2; ++side) {
    for (const Result& result : runs[side]->results) {
      const auto [position, is_new] = positions.try_emplace(identity(result), groups.size());
      if (is_new) groups.emplace_back();
      groups[position->second][side].push_back(&result);
    }
  }

  std::vector<ResultPair> pairs;
  for (const Sides& group : groups) {
    std::map<std::string, Sides> by_device;
    std::array<size_t, 2> devices{};
    for (size_t side = 0; side < 2; ++side) {
      for (const Result* result : group[side]) {
        auto& alike = by_device[runs[side]->field(*result, "device")][side];
        devices[side] += alike.empty() ? 1 : 0;
        alike.push_back(result);
      }
    }
    if (devices[0] <= 1 && devices[1] <= 1) {
      pair_in_order(group, "", pairs);
    } else {
      for (const auto& [device, sides] : by_device) pair_in_order(sides, " on " + device, pairs);
    }
  }
  return pairs;
}

}  // namespace flbench
