// SPDX-License-Identifier: Apache-2.0
#include "harness/registry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "backends/routing/families.h"
#include "harness/operators/operator_suite.h"

namespace flbench::harness {
namespace {

class SimpleSuite final : public Suite {
 public:
  explicit SimpleSuite(std::string summary) : summary_(std::move(summary)) {}

  bool add(const std::string& variant, BenchmarkFactory&& factory) {
    return factories_.try_emplace(variant, std::move(factory)).second;
  }

  std::string summary() const override { return summary_; }

  Words variants(c10::Device /*backing*/) const override {
    Words names;
    for (const auto& [name, factory] : factories_) names.push_back(name);
    return names;
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& /*params*/, const Words& variants,
                                               c10::Device backing) const override {
    std::vector<std::unique_ptr<Benchmark>> benchmarks;
    for (const std::string& name : variants) benchmarks.push_back(factories_.at(name)(backing));
    return benchmarks;
  }

 private:
  std::string summary_;
  std::map<std::string, BenchmarkFactory> factories_;
};

struct Registry {
  std::map<std::string, std::unique_ptr<Suite>> suites;
  std::map<std::string, std::string> timers;
  std::set<std::string> own_names;
  std::string refusal;
};

Registry& registry() {
  static auto& instance = *new Registry;
  // Any plugin may have brought another operator.
  for (const auto& [name, op] : spec::operators()) {
    if (!instance.suites.contains(name)) instance.suites[name] = make_operator_suite(op);
  }
  return instance;
}

}  // namespace

const std::map<std::string, std::unique_ptr<Suite>>& suites() {
  return registry().suites;
}

const Suite& suite(const std::string& name) {
  if (const auto found = suites().find(name); found != suites().end()) return *found->second;
  routing::check_built(name);
  Words names = routing::unbuilt_operators();
  for (const auto& [known, unused] : suites()) names.push_back(known);
  throw std::invalid_argument(fmt::format(
      "unknown operator or benchmark '{0}'; if it is your own, give its file to --plugin, or start "
      "one with `flbench new FILE.py --op {0}`; otherwise use one of {1}",
      name, fmt::join(names, ", ")));
}

void set_suite(const std::string& name, std::unique_ptr<Suite> suite) {
  registry().suites[name] = std::move(suite);
}

const spec::Operator* operator_behind(const std::string& name) {
  const auto found = spec::operators().find(name);
  return found == spec::operators().end() || registry().own_names.contains(name) ? nullptr
                                                                                 : &found->second;
}

void add_own_suite(const std::string& name, std::unique_ptr<Suite> suite) {
  if (suites().contains(name) && operator_behind(name) == nullptr)
    throw std::invalid_argument(fmt::format("there is a benchmark '{}' already; rename it", name));
  registry().own_names.insert(name);
  set_suite(name, std::move(suite));
}

std::string usual_timer(const std::string& name) {
  const auto found = registry().timers.find(name);
  return found == registry().timers.end() ? "cold" : found->second;
}

void set_usual_timer(const std::string& name, const std::string& timer) {
  registry().timers[name] = timer;
}

bool register_benchmark(const std::string& name, const std::string& summary,
                        const std::string& variant, BenchmarkFactory factory) {
  if (!suites().contains(name) || operator_behind(name) != nullptr)
    add_own_suite(name, std::make_unique<SimpleSuite>(summary));
  auto* simple = dynamic_cast<SimpleSuite*>(suites().at(name).get());
  if (simple == nullptr || !simple->add(variant, std::move(factory))) {
    registry().refusal =
        fmt::format("benchmark '{}' with variant '{}' clashes with one already there; rename it",
                    name, variant);
  }
  return true;
}

void check_registrations() {
  if (!registry().refusal.empty()) throw std::invalid_argument(registry().refusal);
}

}  // namespace flbench::harness
