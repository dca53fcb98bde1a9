// SPDX-License-Identifier: Apache-2.0
#include "harness/python/operator_variant.h"

#include "backends/routing/kernel_table.h"
#include "harness/operators/spec_benchmark.h"
#include "harness/python/bridge.h"

namespace flbench::harness::python {
namespace {

using spec::Source;

const Allowance AS_STOCK{.is_stock = true};

/// The forward that runs when a gradient is wanted.
const spec::Primitive& in_training(const OperatorFixture& forward) {
  const spec::Primitive& primitive = forward.test_case().primitive;
  const spec::Primitive* training = primitive.declaration().training_form;
  return training != nullptr ? *training : primitive;
}

const spec::Derivative& derivative_of(const OperatorFixture& forward) {
  return *in_training(forward).declaration().derivative;
}

/// Those that the backward has a gradient for.
std::vector<size_t> trained_arguments(const OperatorFixture& forward) {
  const spec::Derivative& derivative = derivative_of(forward);
  std::vector<size_t> trained = derivative.gradient_of;
  if (derivative.shares_first) trained.push_back(*derivative.shares_first);
  return trained;
}

/// A forward, or a backward that includes its forward. A variant with no "kernel" is one of the
/// kernel table, which Python reaches through the routes.
class DirectCall : public SpecBenchmark {
 public:
  DirectCall(const std::shared_ptr<OperatorFixture>& fixture, Json variant)
      : SpecBenchmark(fixture, true), description_(std::move(variant)) {
    description_["op"] = shared().test_case().op.forward->name();
  }

  void expect_repeats() override { description_["repeats"] = true; }
  void setup() override { remote_.emplace(description_); }
  Config config() const override {
    Config config = SpecBenchmark::config();
    config.compiles = true;
    return config;
  }
  void teardown() override { remote_.reset(); }
  std::string kernel() const override { return description_.at("kernel"); }

 protected:
  void set_route() {
    const std::string name = description_.at("name");
    description_.contains("kernel") ? shared().unroute() : shared().route(name);
  }
  void bind() override {
    set_route();
    remote_->ask(Step::Bind, backing_arguments());
  }
  void call() override { remote_->run(); }
  spec::Tensors results() const override { return remote_->ask(Step::Collect); }

  Json description_;
  std::optional<Remote> remote_;
};

/// What a backward starts from, of all that its forward worked out. Any of these is sound.
enum class Basis {
  Rounded,         ///< The results, and the statistics that ATen would save.
  Unrounded,       ///< Both as they are in f32.
  RoundedResults,  ///< The results, and the statistics as they are in f32.
  StockForward,    ///< The results, and the statistics that stock's forward does save.
};

/// The forward runs outside the timing, on its own fixture. The case's fixture has the incoming
/// gradients. Python gives the outgoing ones, and then the forward's results.
class AutogradCall final : public DirectCall {
 public:
  AutogradCall(const std::shared_ptr<OperatorFixture>& own,
               std::shared_ptr<OperatorFixture> forward, Json variant)
      : DirectCall(own, std::move(variant)),
        forward_(std::move(forward)),
        derivative_(derivative_of(*forward_)),
        gradients_(description_.at("trained").size()) {}

  Validation validate(Extent extent) override {
    const spec::Tensors all = outputs();
    if (all.size() <= gradients_) return {"it produced no output"};
    const spec::Tensors results(all.begin() + gradients_, all.end());
    if (Validation forward = forward_->validate(results, extent, AS_STOCK);
        !forward.failure.empty()) {
      forward.failure.insert(0, "in its forward, ");
      return forward;
    }
    if (extent == Extent::Everything) {
      if (std::string change = shared().misuse_of_inputs(); !change.empty()) return {change};
    }
    Validation first = judge(all, results, extent, bases_[0]);
    for (size_t i = 1; i < bases_.size() && !first.failure.empty(); ++i) {
      Validation other = judge(all, results, extent, bases_[i]);
      if (!other.failure.empty()) continue;
      std::swap(bases_[0], bases_[i]);
      return other;
    }
    return first;
  }

  std::vector<std::string> distributions() const override {
    return forward_->problem().distributions();
  }
  bool reference_holds() override {
    return forward_->reference_holds() && shared().reference_holds();
  }

 private:
  void bind() override {
    shared().unroute();
    forward_->refill(inputs());
    set_route();
    spec::Stack values = forward_->arguments().live;
    const size_t first_seed = values.size();
    for (size_t i = 0; i < derivative_.arguments.size(); ++i) {
      const auto [kind, index, partner] = derivative_.arguments[i];
      if (kind != Source::Gradient) continue;
      values.resize(std::max(values.size(), first_seed + index + 1));
      values[first_seed + index] = backing_arguments()[i];
    }
    remote_->ask(Step::Bind, std::move(values));
  }

  spec::Tensors stock_results(spec::Args arguments, bool is_in_f32) const {
    const spec::Stack wide =
        with_tensors(arguments, [&](Place /*place*/, const at::Tensor& tensor) {
          return is_in_f32 && tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor;
        });
    return in_training(*forward_).run(routing::STOCK, wide);
  }

  spec::Stack backward_arguments(const spec::Tensors& results, Basis basis) const {
    const spec::Stack arguments = forward_->arguments().trusted();
    spec::Stack stack = shared().arguments().trusted();
    spec::Tensors saved;
    for (size_t i = 0; i < derivative_.arguments.size(); ++i) {
      const auto [kind, index, partner] = derivative_.arguments[i];
      if (derivative_.arguments[i].is_argument()) stack[i] = arguments[index];
      if (kind != Source::Result) continue;
      if (basis != Basis::Unrounded && index < results.size()) {
        stack[i] = results[index];
      } else if (basis != Basis::Rounded) {
        if (saved.empty()) saved = stock_results(arguments, basis != Basis::StockForward);
        stack[i] = saved[index];
      }
    }
    if (basis == Basis::Rounded) primitive().recompute_saved(stack);
    return stack;
  }

  Validation judge(const spec::Tensors& all, const spec::Tensors& results, Extent extent,
                   Basis basis) {
    const Arguments arguments = Arguments::of(backward_arguments(results, basis));
    spec::Tensors gradients(all.begin(), all.begin() + derivative_.gradient_of.size());
    Validation validation = shared().problem().check(arguments, gradients, extent, AS_STOCK);
    if (!validation.failure.empty() || !derivative_.shares_first) return validation;
    gradients[0] = all[gradients_ - 1];
    Validation second = shared().problem().check(arguments, gradients, extent, AS_STOCK);
    return second.failure.empty() ? validation : second;
  }

  std::shared_ptr<OperatorFixture> forward_;
  const spec::Derivative& derivative_;
  size_t gradients_;
  /// The one that fitted last comes first.
  std::array<Basis, 4> bases_ = {Basis::Rounded, Basis::Unrounded, Basis::RoundedResults,
                                 Basis::StockForward};
};

}  // namespace

PythonVariants python_variants(const Json& definition) {
  PythonVariants all;
  std::map<std::string, Json> kernels;
  for (const Json& variant : definition.at("variants"))
    kernels[all.names.emplace_back(variant.at("name"))] = variant.at("kernel");
  all.make = [kernels, opener = definition.at("opener")](
                 const std::string& name, const CaseFixtures& of) -> std::unique_ptr<Benchmark> {
    Json variant = {{"name", name}, {"opener", opener}};
    if (kernels.contains(name)) variant["kernel"] = kernels.at(name);
    if (of.is_training_forward) {
      variant.update({{"timed", TRAINING_FORWARD}, {"trained", trained_arguments(*of.forward)}});
    } else if (of.own == of.forward) {
      variant["timed"] = "forward";
    } else if (of.own->test_case().primitive.includes_forward()) {
      variant.update({{"timed", "both"}, {"trained", trained_arguments(*of.forward)}});
    } else {
      variant.update({{"timed", "backward"}, {"trained", trained_arguments(*of.forward)}});
      return std::make_unique<AutogradCall>(of.own, of.forward, std::move(variant));
    }
    return std::make_unique<DirectCall>(of.own, std::move(variant));
  };
  return all;
}

}  // namespace flbench::harness::python
