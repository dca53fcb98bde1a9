// SPDX-License-Identifier: Apache-2.0
#include "harness/registry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/operators/operator_family.h"

namespace flbench::harness {
namespace {

class SimpleFamily final : public Family {
 public:
  explicit SimpleFamily(std::string summary) : summary_(std::move(summary)) {}

  bool add(const std::string& variant, BenchmarkFactory&& factory) {
    return factories_.try_emplace(variant, std::move(factory)).second;
  }

  std::string summary() const override { return summary_; }

  Words variants(c10::Device /*host*/) const override {
    Words names;
    for (const auto& [name, factory] : factories_) names.push_back(name);
    return names;
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& /*params*/, const Words& variants,
                                               c10::Device host) const override {
    std::vector<std::unique_ptr<Benchmark>> benchmarks;
    for (const std::string& name : variants) benchmarks.push_back(factories_.at(name)(host));
    return benchmarks;
  }

 private:
  std::string summary_;
  std::map<std::string, BenchmarkFactory> factories_;
};

struct Registry {
  std::map<std::string, std::unique_ptr<Family>> families;
  std::map<std::string, std::string> timers;
  std::string refusal;
};

Registry& registry() {
  static auto& instance = *new Registry;
  // Any plugin may have brought another operator.
  for (const auto& [name, op] : spec::operators()) {
    if (!instance.families.contains(name)) instance.families[name] = make_operator_family(op);
  }
  return instance;
}

}  // namespace

const std::map<std::string, std::unique_ptr<Family>>& families() {
  return registry().families;
}

const Family& family(const std::string& name) {
  if (const auto found = families().find(name); found != families().end()) return *found->second;
  Words names;
  for (const auto& [known, unused] : families()) names.push_back(known);
  throw std::invalid_argument(fmt::format("unknown operator or benchmark '{}'; use one of {}", name,
                                          fmt::join(names, ", ")));
}

void set_family(const std::string& name, std::unique_ptr<Family> family) {
  registry().families[name] = std::move(family);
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
  std::unique_ptr<Family>& slot = registry().families[name];
  if (!slot) slot = std::make_unique<SimpleFamily>(summary);
  auto* simple = dynamic_cast<SimpleFamily*>(slot.get());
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
