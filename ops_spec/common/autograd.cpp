// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/autograd.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"

namespace flbench::spec {
namespace {

using torch::autograd::SavedVariable;
using torch::autograd::variable_list;

/// A node with one edge for each argument of the forward call, tensor or not.
class PrimitiveNode : public torch::autograd::Node {
 public:
  explicit PrimitiveNode(const Primitive& primitive) : primitive_(primitive) {}

  std::string name() const override { return "flbench::" + primitive_.name() + " backward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (Saved& saved : saved_) saved.tensor.reset_data();
  }

  /// Keeps what apply() will need. The results already have this node as their history.
  virtual void save(Args args, Args results, const c10::IValue& variant) = 0;

 protected:
  void keep(const c10::IValue& value, bool is_result = false) {
    saved_.push_back(value.isTensor()
                         ? Saved{SavedVariable(value.toTensor(), is_result), std::nullopt}
                         : Saved{{}, value});
  }

  Stack kept() {
    const std::lock_guard lock(mutex_);
    Stack values;
    for (const Saved& saved : saved_) {
      values.push_back(saved.other ? *saved.other : saved.tensor.unpack(shared_from_this()));
    }
    return values;
  }

  /// Fills in zeros for results that nothing used. False if that is all of them.
  bool complete(variable_list& grads) const {
    if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&at::Tensor::defined))) return false;
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined()) grads[i] = input_metadata(i).zeros_like();
    }
    return true;
  }

  const Primitive& primitive() const { return primitive_; }

 private:
  struct Saved {
    SavedVariable tensor;
    std::optional<c10::IValue> other;
  };

  const Primitive& primitive_;
  std::vector<Saved> saved_;
};

/// Calls the backward primitive, with the variant that was in force at the forward call.
class KernelNode final : public PrimitiveNode {
 public:
  using PrimitiveNode::PrimitiveNode;

  void save(Args args, Args results, const c10::IValue& variant) override {
    for (const auto [kind, index] : derivative_.arguments) {
      if (kind == Source::Gradient) keep({});
      if (kind == Source::Argument) keep(args[index]);
      if (kind == Source::Result) keep(results[index], /*is_result=*/true);
      if (kind == Source::DtypeOfArgument) keep(args[index].toTensor().scalar_type());
    }
    const Primitive& backward = *derivative_.backward;
    const bool is_named =
        variant.isString() && routing::has_variant(backward.name(), variant.toStringView());
    keep(is_named ? variant : routing::variant_for(backward, routing::Door::Library));
  }

  variable_list apply(variable_list&& grads) override {
    variable_list gradients(num_outputs());
    if (!complete(grads)) return gradients;
    Stack stack = kept();
    for (size_t i = 0; i < derivative_.arguments.size(); ++i) {
      const Source& source = derivative_.arguments[i];
      if (source.kind == Source::Gradient) stack[i] = grads[source.index];
    }
    const Tensors results = call_boxed(derivative_.backward->library_op(), std::move(stack));
    for (size_t i = 0; i < results.size(); ++i) gradients[derivative_.gradient_of[i]] = results[i];
    return gradients;
  }

 private:
  const Derivative& derivative_ = *primitive().declaration().derivative;
};

/// Runs stock() again and differentiates that. This gives backward kernels their own gradients.
class CompositionNode final : public PrimitiveNode {
 public:
  using PrimitiveNode::PrimitiveNode;

  void save(Args args, Args /*results*/, const c10::IValue& /*variant*/) override {
    for (const c10::IValue& arg : args) keep(arg);
  }

  variable_list apply(variable_list&& grads) override {
    variable_list gradients(num_outputs());
    if (!complete(grads)) return gradients;
    const bool create_graph = at::GradMode::is_enabled();
    const at::AutoGradMode record(true);
    Stack args = kept();
    variable_list wanted;
    for (size_t i = 0; i < args.size(); ++i) {
      if (!should_compute_output(i)) continue;
      // An alias, so that each gradient is partial even where one argument depends on another.
      args[i] = wanted.emplace_back(args[i].toTensor().alias());
    }
    const Tensors results = primitive().stock(args);
    const variable_list found =
        torch::autograd::grad({results.begin(), results.end()}, wanted, grads, create_graph,
                              create_graph, /*allow_unused=*/true);
    for (size_t i = 0, next = 0; i < args.size(); ++i) {
      if (should_compute_output(i)) gradients[i] = found[next++];
    }
    return gradients;
  }
};

class AutogradKernel final : public c10::OperatorKernel {
 public:
  explicit AutogradKernel(const Primitive& primitive) : primitive_(primitive) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const Args live = torch::jit::last(*stack, op.schema().arguments().size());
    const Stack all = needs_gradient(live) ? live.vec() : Stack();
    {
      const at::AutoDispatchBelowADInplaceOrView below;
      op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
    }
    if (!all.empty()) record(all, torch::jit::last(*stack, op.schema().returns().size()));
  }

 private:
  bool needs_gradient(Args args) const {
    bool needed = false;
    for (const c10::IValue& arg : args) {
      if (!arg.isTensor()) continue;
      TORCH_CHECK_NOT_IMPLEMENTED(!torch::autograd::isFwGradDefined(arg.toTensor()), "flbench.ops.",
                                  primitive_.name(),
                                  " has no forward-mode gradient; use PyTorch's own");
      needed |= arg.toTensor().requires_grad();
    }
    return needed && at::GradMode::is_enabled();
  }

  void record(Args all, Args results) const {
    const Args args = all.slice(0, all.size() - 1);
    variable_list inputs;
    for (const c10::IValue& arg : args)
      inputs.push_back(arg.isTensor() ? arg.toTensor() : at::Tensor());
    const auto node = primitive_.declaration().derivative ? make_node<KernelNode>()
                                                          : make_node<CompositionNode>();
    node->set_next_edges(torch::autograd::collect_next_edges(inputs));
    for (const c10::IValue& result : results) torch::autograd::set_history(result.toTensor(), node);
    node->save(args, results, all.back());
  }

  template <class Kind>
  std::shared_ptr<PrimitiveNode> make_node() const {
    return {new Kind(primitive_), torch::autograd::deleteNode};
  }

  const Primitive& primitive_;
};

}  // namespace

torch::CppFunction autograd_kernel(const Primitive& primitive) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(primitive));
}

}  // namespace flbench::spec
