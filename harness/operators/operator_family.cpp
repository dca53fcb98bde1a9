// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/operator_family.h"

#include <set>
#include <utility>

#include "backends/device/host.h"
#include "backends/routing/kernel_table.h"
#include "harness/operators/operator_benchmark.h"
#include "harness/operators/slicing.h"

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

class OperatorFamily final : public Family {
 public:
  OperatorFamily(const spec::Operator& op, std::vector<OuterVariant> outer, GivenInputs given)
      : op_(op), outer_(std::move(outer)), given_(std::move(given)) {}

  std::string summary() const override { return op_.summary; }

  Words variants(c10::Device host) const override {
    Words names;
    const auto add = [&](const std::string& name) {
      if (name != routing::STOCK && std::ranges::count(names, name) == 0) names.push_back(name);
    };
    for (const spec::Primitive* primitive : {op_.forward, op_.backward}) {
      if (primitive == nullptr) continue;
      std::ranges::for_each(
          routing::variants_of(primitive->name(), device::platform_of(host.type())), add);
    }
    for (const OuterVariant& variant : outer_) add(variant.name);
    names.emplace_back(routing::STOCK);
    return names;
  }

  bool covers(const std::string& variant, const Params& params) const override {
    const spec::Primitive* primitive = params.at("pass") == "backward" ? op_.backward : op_.forward;
    return find_outer(variant) != nullptr || routing::has_variant(primitive->name(), variant);
  }

  ParamLists params(c10::Device host) const override {
    ParamLists lists = usual_values();
    if (op_.backward == nullptr) lists["pass"] = {"forward"};
    for (const Params& standard : standard_cases(host)) {
      Words& shapes = lists["shape"];
      if (std::ranges::count(shapes, standard.at("shape")) == 0)
        shapes.push_back(standard.at("shape"));
    }
    for (const spec::Option& option : op_.options) {
      lists[option.name] = option.choices.empty() ? Words{option.default_value} : option.choices;
    }
    return lists;
  }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device host,
                            bool to_verify) const override {
    // A standard case's options go with its shape.
    std::vector<Params> bases =
        chosen.contains("shape") ? std::vector<Params>(1) : standard_cases(host);
    const auto keeps_edges = [](const auto& list) { return usual_values().contains(list.first); };
    if (to_verify && std::ranges::all_of(chosen, keeps_edges)) {
      for (const auto& more : {spec::common_edge_cases(), op_.edge_cases,
                               host.is_cpu() ? std::vector<Params>() : op_.gpu_edge_cases}) {
        bases.insert(bases.end(), more.begin(), more.end());
      }
    }
    ParamLists usual = usual_values();
    // f16 moves the bytes that bf16 does, so it is always verified but timed only on request.
    if (!to_verify) std::erase(usual["dtype"], "f16");
    std::vector<Params> all;
    std::set<Params> seen;
    for (const Params& base : bases) {
      ParamLists lists = chosen;
      for (const auto& [name, values] : usual) {
        if (!base.contains(name)) lists.emplace(name, values);
      }
      for (const Params& spelling : combinations(base, lists)) {
        if (op_.backward == nullptr && spelling.at("pass") == "backward") continue;
        const Params params = Blueprint(op_, spelling).problem.params();
        if (seen.insert(params).second) all.push_back(params);
      }
    }
    return all;
  }

  double bytes_needed(const Params& params, size_t variants) const override {
    const Blueprint blueprint(op_, params);
    double bytes = 0;
    // An input is live, has a private copy, and for a moment has a successor with its temporaries.
    for (const auto& [place, tensor] : tensors_among(blueprint.arguments)) {
      bytes += 4.0 * static_cast<double>(tensor.storage().nbytes());
    }
    // Every variant holds an output, and one has a snapshot.
    for (const at::Tensor& output : blueprint.outputs) {
      if (output.defined())
        bytes += static_cast<double>(variants + 1) * static_cast<double>(output.nbytes());
    }
    constexpr double REFERENCE_BYTES_PER_ELEMENT = 80;
    return bytes + REFERENCE_BYTES_PER_ELEMENT *
                       static_cast<double>(Slicing(blueprint, 1).first_elements());
  }

  std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                               c10::Device host) const override {
    Params of_forward = params;
    of_forward["pass"] = "forward";
    const auto forward = std::make_shared<Fixture>(Blueprint(op_, of_forward), host, given_);
    const auto fixture =
        params == of_forward ? forward : std::make_shared<Fixture>(Blueprint(op_, params), host);
    std::vector<std::unique_ptr<Benchmark>> benchmarks;
    benchmarks.reserve(variants.size());
    for (const std::string& variant : variants) {
      const OuterVariant* outer = find_outer(variant);
      benchmarks.push_back(outer != nullptr
                               ? outer->make(fixture, forward)
                               : std::make_unique<OperatorBenchmark>(fixture, variant));
    }
    return benchmarks;
  }

 private:
  static ParamLists usual_values() {
    return {{"dtype", spec::dtype_names()}, {"pass", {"forward", "backward"}}};
  }

  const std::vector<Params>& standard_cases(c10::Device host) const {
    return host.is_cpu() ? op_.standard_cpu_cases : op_.standard_gpu_cases;
  }

  const OuterVariant* find_outer(const std::string& name) const {
    const auto found = std::ranges::find(outer_, name, &OuterVariant::name);
    return found == outer_.end() ? nullptr : &*found;
  }

  const spec::Operator& op_;
  std::vector<OuterVariant> outer_;
  GivenInputs given_;
};

}  // namespace

std::unique_ptr<Family> make_operator_family(const spec::Operator& op,
                                             std::vector<OuterVariant> outer, GivenInputs given) {
  return std::make_unique<OperatorFamily>(op, std::move(outer), std::move(given));
}

}  // namespace flbench::harness
