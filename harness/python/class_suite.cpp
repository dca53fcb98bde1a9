// SPDX-License-Identifier: Apache-2.0
#include "harness/python/class_suite.h"

#include <fmt/format.h>

#include "harness/check/output_check.h"
#include "harness/python/bridge.h"

namespace flbench::harness::python {
namespace {

class ClassInstance final : public Benchmark {
 public:
  explicit ClassInstance(Json description) : description_(std::move(description)) {}

  void setup() override { facts_ = remote_.emplace(description_).tell({{"do", "setup"}}); }

  Config config() const override {
    return {.work = {facts_.at("bytes"), facts_.at("flops")}, .compiles = facts_.at("compiles")};
  }

  void prepare(const Inputs& inputs) override {
    remote_->tell({{"do", "prepare"}, {"inputs", {inputs.seed, inputs.shuffle, inputs.edit}}});
  }

  void run() override { remote_->run(); }
  spec::Tensors outputs() const override { return remote_->ask(Step::Collect); }

  Validation validate(Extent extent) override {
    const spec::Tensors found = outputs();
    if (found.empty()) return {"it produced no output"};
    const spec::Tensors pairs = remote_->ask(Step::Reference);
    if (2 * found.size() != pairs.size()) {
      return {fmt::format("it gave {} outputs, not {}", found.size(), pairs.size() / 2)};
    }
    std::vector<Validation> parts;
    parts.reserve(found.size());
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i].device() != pairs[2 * i].device()) return {"its output is on another device"};
      parts.push_back(check_output(found[i], {pairs[2 * i], pairs[2 * i + 1]}, extent));
    }
    return combine(std::move(parts));
  }

  void teardown() override {
    if (remote_) remote_->tell({{"do", "teardown"}});
    remote_.reset();
  }

  std::string kernel() const override { return facts_.at("kernel"); }

  std::vector<CustomMetric> custom_metrics() const override {
    std::vector<CustomMetric> all;
    const Json figures = remote_->tell({{"do", "metrics"}});
    for (const auto& [key, value] : figures.items()) {
      all.push_back({key, value, metrics::infer_info(key)});
    }
    return all;
  }

 private:
  Json description_;
  std::optional<Remote> remote_;
  Json facts_;
};

class ClassSuite final : public Suite {
 public:
  explicit ClassSuite(Json definition) : definition_(std::move(definition)) {}

  std::string summary() const override { return definition_.at("summary"); }
  Words variants(c10::Device /*backing*/) const override { return definition_.at("classes"); }
  ParamLists params(c10::Device /*backing*/) const override { return definition_.at("params"); }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device /*backing*/,
                            bool /*to_verify*/) const override {
    return Remote(Json{{"opener", definition_.at("opener")}}).tell({{"chosen", chosen}});
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                               c10::Device /*backing*/) const override {
    std::vector<std::unique_ptr<Benchmark>> benchmarks;
    for (const std::string& name : variants) {
      benchmarks.push_back(std::make_unique<ClassInstance>(
          Json{{"opener", definition_.at("opener")}, {"variant", name}, {"params", params}}));
    }
    return benchmarks;
  }

 private:
  Json definition_;
};

}  // namespace

std::unique_ptr<Suite> make_class_suite(Json definition) {
  return std::make_unique<ClassSuite>(std::move(definition));
}

}  // namespace flbench::harness::python
