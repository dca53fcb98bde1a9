// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/operator_suite.h"

#include <set>
#include <utility>

#include "backends/device/backing_device.h"
#include "backends/routing/kernel_table.h"
#include "harness/operators/operator_benchmark.h"
#include "harness/operators/slicing.h"
#include "reports/run/run.h"

namespace flbench::harness {
namespace {

/// `base` with every combination of the listed values.
std::vector<Params> combinations(const Params& base, const ParamLists& lists) {
  std::vector<Params> all = {base};
  for (const auto& [name, values] : lists) {
    for (const Params& partial : std::exchange(all, {})) {
      for (const std::string& value : values) all.emplace_back(partial)[name] = value;
    }
  }
  return all;
}

/// As a spec knows the case.
Params for_spec(Params params) {
  if (params.at("pass") == TRAINING_FORWARD) params["pass"] = "forward";
  return params;
}

class OperatorSuite final : public Suite {
 public:
  OperatorSuite(const spec::Operator& op, PythonVariants python, GivenInputs given)
      : op_(op), python_(std::move(python)), given_(std::move(given)) {}

  std::string summary() const override { return op_.summary; }

  Words variants(c10::Device backing) const override {
    Words names;
    const auto add = [&](const std::string& name) {
      if (name != routing::STOCK && std::ranges::count(names, name) == 0) names.push_back(name);
    };
    for (const spec::Primitive* primitive : {op_.forward, op_.backward}) {
      if (primitive == nullptr) continue;
      std::ranges::for_each(
          routing::variants_of(primitive->name(), device::platform_of(backing.type())), add);
    }
    std::ranges::for_each(python_.names, add);
    names.emplace_back(routing::STOCK);
    return names;
  }

  bool covers(const std::string& variant, const Params& params) const override {
    const spec::Primitive* primitive = params.at("pass") == "backward" ? op_.backward : op_.forward;
    return is_python(variant) || routing::has_variant(primitive->name(), variant);
  }

  ParamLists params(c10::Device backing) const override {
    ParamLists lists = usual_values();
    if (op_.backward == nullptr) lists["pass"] = {"forward"};
    if (has_training_forward()) lists["pass"].emplace_back(TRAINING_FORWARD);
    for (const Params& standard : standard_cases(backing)) {
      Words& shapes = lists["shape"];
      if (std::ranges::count(shapes, standard.at("shape")) == 0)
        shapes.push_back(standard.at("shape"));
    }
    for (const spec::Option& option : op_.options) {
      lists[option.name] = option.choices.empty() ? Words{option.default_value} : option.choices;
    }
    return lists;
  }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device backing,
                            bool to_verify) const override {
    // A standard case's options go with its shape.
    std::vector<Params> bases =
        chosen.contains("shape") ? std::vector<Params>(1) : standard_cases(backing);
    const auto keeps_edges = [](const auto& list) { return usual_values().contains(list.first); };
    if (to_verify && std::ranges::all_of(chosen, keeps_edges)) {
      for (const auto& more : {spec::common_edge_cases(), op_.edge_cases,
                               backing.is_cpu() ? std::vector<Params>() : op_.gpu_edge_cases}) {
        bases.insert(bases.end(), more.begin(), more.end());
      }
    }
    ParamLists usual = usual_values();
    // f16 moves the bytes that bf16 does, so it is always verified but timed only on request.
    if (!to_verify) std::erase(usual["dtype"], "f16");
    std::vector<Params> all;
    std::set<Params> seen;
    const auto add = [&](const Params& params) {
      if (seen.insert(params).second) all.push_back(params);
    };
    for (const Params& base : bases) {
      ParamLists lists = chosen;
      for (const auto& [name, values] : usual) {
        if (!base.contains(name)) lists.emplace(name, values);
      }
      for (const Params& spelling : combinations(base, lists)) {
        const std::string& pass = spelling.at("pass");
        if (op_.backward == nullptr && pass == "backward") continue;
        Params params = TestCase(op_, for_spec(spelling)).problem.params();
        if (pass != TRAINING_FORWARD) add(params);
        // The check of a backward covers its forward, but its time does not.
        const bool is_wanted = pass == TRAINING_FORWARD || (pass == "backward" && !to_verify);
        params["pass"] = TRAINING_FORWARD;
        if (is_wanted && has_training_forward()) add(params);
      }
    }
    return all;
  }

  double bytes_needed(const Params& params, size_t variants) const override {
    const TestCase test_case(op_, for_spec(params));
    double bytes = 0;
    // An input is live, has a private copy, and for a moment has a successor with its temporaries.
    for (const auto& [place, tensor] : tensors_among(test_case.arguments)) {
      bytes += 4.0 * static_cast<double>(tensor.storage().nbytes());
    }
    // Every variant holds an output, and one has a snapshot.
    for (const at::Tensor& output : test_case.outputs) {
      if (output.defined())
        bytes += static_cast<double>(variants + 1) * static_cast<double>(output.nbytes());
    }
    constexpr double REFERENCE_BYTES_PER_ELEMENT = 80;
    return bytes + REFERENCE_BYTES_PER_ELEMENT *
                       static_cast<double>(Slicing(test_case, 1).first_elements());
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                               c10::Device backing) const override {
    Params of_forward = params;
    of_forward["pass"] = "forward";
    const auto forward =
        std::make_shared<OperatorFixture>(TestCase(op_, of_forward), backing, given_);
    const auto own = params.at("pass") == "backward"
                         ? std::make_shared<OperatorFixture>(TestCase(op_, params), backing)
                         : forward;
    const CaseFixtures fixtures{own, forward, params.at("pass") == TRAINING_FORWARD};
    std::vector<std::unique_ptr<Benchmark>> benchmarks;
    benchmarks.reserve(variants.size());
    for (const std::string& variant : variants) {
      OperatorBenchmark::TwinMaker from_python;
      if (!python_.names.empty()) from_python = std::bind_front(python_.make, variant, fixtures);
      benchmarks.push_back(is_python(variant)
                               ? from_python()
                               : std::make_unique<OperatorBenchmark>(own, variant, from_python));
    }
    return benchmarks;
  }

 private:
  static ParamLists usual_values() {
    return {{"dtype", spec::dtype_names()}, {"pass", {"forward", "backward"}}};
  }

  const std::vector<Params>& standard_cases(c10::Device backing) const {
    return backing.is_cpu() ? op_.standard_cpu_cases : op_.standard_gpu_cases;
  }

  bool is_python(const std::string& variant) const {
    return std::ranges::count(python_.names, variant) > 0;
  }

  /// Only a Python function can tell that its inputs require grad.
  bool has_training_forward() const {
    return !python_.names.empty() && op_.backward != nullptr && !op_.backward->includes_forward();
  }

  const spec::Operator& op_;
  PythonVariants python_;
  GivenInputs given_;
};

}  // namespace

std::unique_ptr<Suite> make_operator_suite(const spec::Operator& op, PythonVariants python,
                                           GivenInputs given) {
  return std::make_unique<OperatorSuite>(op, std::move(python), std::move(given));
}

}  // namespace flbench::harness
