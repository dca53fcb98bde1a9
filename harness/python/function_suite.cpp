// SPDX-License-Identifier: Apache-2.0
#include "harness/python/function_suite.h"

#include <fmt/format.h>

#include "harness/check/fixture.h"
#include "harness/listed_suite.h"
#include "harness/python/function_problem.h"

namespace flbench::harness::python {
namespace {

class FunctionCall final : public FixtureBenchmark {
 public:
  FunctionCall(std::shared_ptr<Fixture> fixture, Json description)
      : FixtureBenchmark(std::move(fixture)), description_(std::move(description)) {}

  void expect_repeats() override { description_["repeats"] = true; }
  void setup() override { remote_.emplace(description_); }

  Config config() const override {
    Config config = FixtureBenchmark::config();
    config.compiles = true;
    return config;
  }

  void prepare(const Inputs& inputs) override {
    fixture().refill(inputs);
    remote_->ask(Step::Bind, fixture().arguments().live);
  }

  void run() override { remote_->run(); }
  spec::Tensors outputs() const override { return remote_->ask(Step::Collect); }
  Validation validate(Extent extent) override { return fixture().validate(outputs(), extent); }
  void teardown() override { remote_.reset(); }
  std::string kernel() const override { return description_.at("kernel"); }

  std::vector<CustomMetric> custom_metrics() const override {
    std::vector<CustomMetric> declared;
    for (const std::string name : {"atol", "rtol"}) {
      if (!description_.contains(name)) continue;
      declared.push_back({"accuracy." + name, description_[name], {"", "lower", "declared"}});
    }
    return declared;
  }

 private:
  Json description_;
  std::optional<Remote> remote_;
};

const Json& item_with(const Json& items, const char* key, const Json& value) {
  for (const Json& item : items) {
    if (item.at(key) == value) return item;
  }
  throw std::invalid_argument("the Python benchmark has changed since it was listed; run again");
}

Words function_names(const Json& definition) {
  Words names;
  for (const Json& variant : definition.at("variants")) names.push_back(variant.at("name"));
  return names;
}

std::vector<std::unique_ptr<Benchmark>> function_calls(const Json& definition, const Json& of,
                                                       const Words& variants, c10::Device backing) {
  const auto fixture = std::make_shared<Fixture>(std::make_unique<FunctionProblem>(of, backing));
  std::vector<std::unique_ptr<Benchmark>> benchmarks;
  for (const std::string& name : variants) {
    Json description = of;
    description.update(item_with(definition.at("variants"), "name", name));
    benchmarks.push_back(std::make_unique<FunctionCall>(fixture, std::move(description)));
  }
  return benchmarks;
}

class FunctionSuite final : public ListedSuite {
 public:
  explicit FunctionSuite(Json definition) : definition_(std::move(definition)) {}

  std::string summary() const override { return definition_.at("summary"); }
  Words variants(c10::Device /*backing*/) const override { return function_names(definition_); }
  std::string advice() const override { return definition_.value("advice", "choose from those"); }

  ParamLists params(c10::Device backing) const override {
    ParamLists lists;
    for (const Params& params : cases({}, backing, false)) {
      for (const auto& [name, value] : params) {
        if (std::ranges::count(lists[name], value) == 0) lists[name].push_back(value);
      }
    }
    return lists;
  }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device /*backing*/,
                            bool /*to_verify*/) const override {
    std::vector<Params> all;
    for (const Json& known : definition_.at("cases")) {
      Params params = known.at("params");
      const auto is_met = [&](const auto& list) {
        return params.contains(list.first) &&
               std::ranges::count(list.second, params[list.first]) > 0;
      };
      if (std::ranges::all_of(chosen, is_met)) all.push_back(std::move(params));
    }
    return all;
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                               c10::Device backing) const override {
    const Json& of = item_with(definition_.at("cases"), "params", params);
    return function_calls(definition_, of, variants, backing);
  }

 private:
  Json definition_;
};

/// Python makes a case's arguments when it is asked for that case. _harness/grid_benchmark.py is
/// the other end.
class GridSuite final : public Suite {
 public:
  explicit GridSuite(Json definition) : definition_(std::move(definition)) {}

  std::string summary() const override { return definition_.at("summary"); }
  Words variants(c10::Device /*backing*/) const override { return function_names(definition_); }
  ParamLists params(c10::Device /*backing*/) const override { return definition_.at("grid"); }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device /*backing*/,
                            bool to_verify) const override {
    return tell({{"chosen", chosen}, {"to_verify", to_verify}});
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                               c10::Device backing) const override {
    const Json of = tell({{"open", params}});
    try {
      return function_calls(definition_, of, variants, backing);
    } catch (const BadProblem& problem) {
      throw BadProblem(fmt::format("on {} {}, {}", as_text(definition_.at("name")),
                                   describe(params), problem.what()));
    }
  }

 private:
  Json tell(const Json& message) const {
    return Remote(Json{{"opener", definition_.at("opener")}}).tell(message);
  }

  Json definition_;
};

}  // namespace

std::unique_ptr<Suite> make_function_suite(Json definition) {
  if (definition.contains("grid")) return std::make_unique<GridSuite>(std::move(definition));
  return std::make_unique<FunctionSuite>(std::move(definition));
}

}  // namespace flbench::harness::python
