// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/counts.h"

#include <fmt/format.h>

#include <list>
#include <map>
#include <mutex>

#include "backends/routing/environment.h"

namespace flbench::routing {
namespace {

struct Counters {
  std::mutex mutex;
  std::map<std::string, std::list<Counter>, std::less<>> by_op;
};

Counters& counters() {
  static auto& instance = *new Counters;
  return instance;
}

}  // namespace

void Counter::add() {
  static const bool log = env_is_on("FLAGOS_LOG_DISPATCH");
  calls_.fetch_add(1, std::memory_order_relaxed);
  if (log) {
    fmt::print(stderr, "[flagos] {} on {} -> {} ({}{})\n", outcome_.op, outcome_.platform,
               outcome_.variant, outcome_.declined ? "declined: " : "", outcome_.detail);
  }
}

Counter& counter(std::string_view op, std::string_view platform, std::string_view variant,
                 bool declined, std::string_view detail) {
  const std::lock_guard lock(counters().mutex);
  auto found = counters().by_op.find(op);
  if (found == counters().by_op.end()) found = counters().by_op.try_emplace(std::string(op)).first;
  for (Counter& known : found->second) {
    const Outcome& outcome = known.outcome();
    if (outcome.variant == variant && outcome.detail == detail && outcome.declined == declined &&
        outcome.platform == platform) {
      return known;
    }
  }
  return found->second.emplace_back(Outcome{std::string(op), std::string(platform),
                                            std::string(variant), declined, std::string(detail)});
}

std::vector<Count> counts() {
  const std::lock_guard lock(counters().mutex);
  std::vector<Count> result;
  for (const auto& [op, list] : counters().by_op) {
    for (const Counter& known : list) {
      if (known.calls() > 0) result.push_back({&known.outcome(), known.calls()});
    }
  }
  return result;
}

void reset_counts() {
  const std::lock_guard lock(counters().mutex);
  for (auto& [op, list] : counters().by_op) {
    for (Counter& known : list) known.reset();
  }
}

}  // namespace flbench::routing
