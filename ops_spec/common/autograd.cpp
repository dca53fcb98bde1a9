// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/autograd.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"
#include "backends/torch_compat.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/library.h"
#include "ops_spec/common/stock_gradients.h"

namespace flbench::spec {
namespace {

using torch::autograd::SavedVariable;
using torch::autograd::variable_list;

thread_local int backward_follows_routes = 0;

bool needs_gradient(const c10::IValue& arg) {
  return arg.isTensor() && arg.toTensor().requires_grad() && at::GradMode::is_enabled();
}

/// For a backward that reads only its sizes: an alias whose version nobody else can change.
c10::IValue unwatched(const c10::IValue& arg) {
  const bool is_plain = arg.isTensor() && arg.toTensor().defined() &&
                        !arg.toTensor().key_set().has(c10::DispatchKey::Python);
  return is_plain ? arg.toTensor().variable_data() : arg;
}

/// A node with one edge for each argument of the forward call, tensor or not.
class PrimitiveNode : public torch::autograd::Node {
 public:
  explicit PrimitiveNode(const Primitive& primitive) : primitive_(primitive) {}

  std::string name() const override { return "flbench::" + primitive_.name() + " backward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (Saved& saved : saved_) saved.tensor.reset_data();
  }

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
      values.push_back(saved.other ? *saved.other : saved.tensor.unpack(getptr()));
    }
    return values;
  }

  /// Fills in zeros for results that nothing used. False if that is all of them.
  bool complete(variable_list& grads) const {
    if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&at::Tensor::defined))) return false;
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined() && !input_metadata(i).was_default_constructed()) {
        grads[i] = input_metadata(i).zeros_like();
      }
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

  /// Keeps what apply() will need. The results already have this node as their history.
  void save(Args args, Args results, const c10::IValue& variant) {
    for (const auto [kind, index, partner] : derivative_.arguments) {
      if (kind == Source::Gradient || kind == Source::Wanted) keep({});
      if (kind == Source::Argument) keep(args[index]);
      if (kind == Source::ShapeOfArgument) keep(unwatched(args[index]));
      if (kind == Source::Multiplier)
        keep(needs_gradient(args[partner]) ? args[index] : unwatched(args[index]));
      if (kind == Source::Result) keep(results[index], /*is_result=*/index < num_inputs());
      if (kind == Source::DtypeOfArgument) keep(args[index].toTensor().scalar_type());
    }
    const Primitive& backward = *derivative_.backward;
    if (backward_follows_routes > 0)
      return keep(routing::variant_for(backward, routing::EntryPoint::Aten));
    const bool is_named =
        variant.isString() && routing::has_variant(backward.name(), variant.toStringView());
    keep(is_named ? variant : routing::variant_for(backward, routing::EntryPoint::Library));
  }

  variable_list apply(variable_list&& grads) override {
    variable_list gradients(num_outputs());
    if (!complete(grads)) return gradients;
    Stack stack = kept();
    for (size_t i = 0; i < derivative_.arguments.size(); ++i) {
      const Source& source = derivative_.arguments[i];
      if (source.kind == Source::Gradient) stack[i] = grads[source.index];
      if (source.kind == Source::Wanted) stack[i] = wanted();
    }
    const Tensors results = call_boxed(derivative_.backward->library_op(), std::move(stack));
    for (size_t i = 0; i < derivative_.gradient_of.size(); ++i) {
      gradients[derivative_.gradient_of[i]] = results[i];
    }
    if (derivative_.shares_first) gradients[*derivative_.shares_first] = results[0];
    return gradients;
  }

 private:
  c10::List<bool> wanted() const {
    c10::List<bool> flags;
    for (const size_t place : derivative_.gradient_of)
      flags.push_back(task_should_compute_output(place));
    if (derivative_.shares_first && task_should_compute_output(*derivative_.shares_first)) {
      flags[0] = true;
    }
    return flags;
  }

  const Derivative& derivative_ = *primitive().declaration().derivative;
};

/// Runs stock() again and differentiates that. This gives backward kernels their own gradients.
class CompositionNode final : public PrimitiveNode {
 public:
  using PrimitiveNode::PrimitiveNode;

  void save(Args args, Args /*results*/, const c10::IValue& /*variant*/) {
    for (const c10::IValue& arg : args) keep(arg);
  }

  variable_list apply(variable_list&& grads) override {
    if (!complete(grads)) return variable_list(num_outputs());
    std::vector<int64_t> wanted;
    for (size_t i = 0; i < num_outputs(); ++i) {
      if (should_compute_output(i)) wanted.push_back(static_cast<int64_t>(i));
    }
    return stock_gradients(primitive(), kept(), grads, wanted);
  }
};

class AutogradKernel final : public c10::OperatorKernel {
 public:
  explicit AutogradKernel(const Primitive& primitive) : primitive_(primitive) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const Args live = torch::jit::last(*stack, op.schema().arguments().size());
    if (const char* reason = reason_to_decompose(live))
      return decompose(primitive_, reason, *stack);
    const Stack all = std::ranges::any_of(live, needs_gradient) ? live.vec() : Stack();
    if (!all.empty() && try_training_form(all, *stack)) return;
    if (!all.empty() && try_plain_autograd(all, *stack)) return;
    if (!all.empty() && !primitive_.declaration().stock_saves) stack->back() = settled(all);
    mark_updates(live);
    {
      const at::AutoDispatchBelowADInplaceOrView below;
      op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
    }
    if (all.empty()) return;
    const Args results = torch::jit::last(*stack, op.schema().returns().size());
    primitive_.declaration().derivative ? record<KernelNode>(all, results)
                                        : record<CompositionNode>(all, results);
  }

 private:
  std::string_view settled(Args all) const {
    return primitive_.settled(library_variant(primitive_, all.back()),
                              all.slice(0, all.size() - 1));
  }

  bool try_training_form(Args all, Stack& stack) const {
    const Primitive* training = primitive_.declaration().training_form;
    if (training == nullptr) return false;
    const std::string_view variant = library_variant(primitive_, all.back());
    if (!routing::has_variant(training->name(), variant)) return false;
    // Where the forward is stock's, PyTorch records that itself.
    const Args args = all.slice(0, all.size() - 1);
    Stack call = args.vec();
    call.emplace_back(variant);
    at::Tensor result = settled(all) == routing::STOCK
                            ? primitive_.counted_stock(args)[0]
                            : call_boxed(training->library_op(), call)[0];
    torch::jit::drop(stack, all.size());
    stack.emplace_back(std::move(result));
    return true;
  }

  /// What no kernel can take, the backward cannot either. PyTorch then records stock() itself.
  bool try_plain_autograd(Args all, Stack& stack) const {
    if (!primitive_.declaration().derivative) return false;
    const Args args = all.slice(0, all.size() - 1);
    const char* reason = unsupported_with_autograd(primitive_, args);
    if (reason != nullptr) {
      std::string_view variant = library_variant(primitive_, all.back());
      if (variant == routing::AUTO) variant = primitive_.untuned_variant(args);
      if (variant != routing::STOCK) primitive_.decline(variant, args, reason);
    } else if (primitive_.declaration().stock_saves || settled(all) != routing::STOCK) {
      return false;
    }
    torch::jit::drop(stack, all.size());
    for (at::Tensor& result : primitive_.run(routing::STOCK, args))
      stack.emplace_back(std::move(result));
    return true;
  }

  /// So that a graph which saved one of these tensors finds out.
  void mark_updates(Args args) const {
    for (const size_t place : primitive_.updated_arguments(args)) {
      for (const c10::IValue& item : args[place].toListRef()) {
        if (!item.toTensor().is_inference()) torch::autograd::impl::bump_version(item.toTensor());
      }
    }
  }

  template <class Node>
  void record(Args all, Args results) const {
    const Args args = all.slice(0, all.size() - 1);
    variable_list inputs;
    for (const c10::IValue& arg : args) inputs.push_back(tensor_or_none(arg));
    const auto node = torch_compat::make_node<Node>(primitive_);
    node->set_next_edges(torch::autograd::collect_next_edges(inputs));
    for (size_t i = 0; i < results.size() - primitive_.declaration().saved_results; ++i) {
      const at::Tensor result = tensor_or_none(results[i]);
      const bool is_index = result.defined() && at::isIntegralType(result.scalar_type(), true);
      torch::autograd::set_history(is_index ? at::Tensor() : result, node);
    }
    node->save(args, results, all.back());
  }

  const Primitive& primitive_;
};

}  // namespace

const char* unsupported_with_autograd(const Primitive& primitive, Args args) {
  if (const char* reason = primitive.unsupported_reason(args)) return reason;
  const std::optional<Derivative>& derivative = primitive.declaration().derivative;
  for (size_t i = 0; derivative && i < args.size(); ++i) {
    const bool has_gradient =
        std::ranges::count(derivative->gradient_of, i) > 0 || derivative->shares_first == i;
    if (!has_gradient && needs_gradient(args[i])) return "it has no gradient for one argument";
  }
  return nullptr;
}

BackwardFollowsRoutes::BackwardFollowsRoutes() {
  ++backward_follows_routes;
}

BackwardFollowsRoutes::~BackwardFollowsRoutes() {
  --backward_follows_routes;
}

torch::CppFunction autograd_kernel(const Primitive& primitive) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(primitive));
}

}  // namespace flbench::spec
