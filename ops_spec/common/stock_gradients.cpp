// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/stock_gradients.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/library.h>

namespace flbench::spec {
namespace {

using Gradients = std::vector<at::Tensor>;

Gradients differentiate(const Primitive& primitive, Stack args, const Gradients& seeds,
                        const std::vector<int64_t>& wanted, bool create_graph) {
  const at::AutoGradMode record(true);
  const WithoutAutocast as_given;
  Gradients leaves;
  for (const int64_t place : wanted) {
    // An alias, so that each gradient is partial even where one argument depends on another.
    args[place] = leaves.emplace_back(args[place].toTensor().alias());
  }
  const Tensors results = primitive.stock(args);
  Gradients roots;
  Gradients given;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!seeds[i].defined() || !results[i].requires_grad()) continue;
    roots.push_back(results[i]);
    given.push_back(seeds[i]);
  }
  if (roots.empty()) return Gradients(wanted.size());
  return torch::autograd::grad(roots, leaves, given, create_graph, create_graph,
                               /*allow_unused=*/true);
}

/// (Tensor?[] seeds, int[] wanted, the primitive's arguments...) -> Tensor[], all contiguous.
class OpaqueGradients final : public c10::OperatorKernel {
 public:
  OpaqueGradients(const Primitive& primitive, bool shapes_only)
      : primitive_(primitive), shapes_only_(shapes_only) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    const Stack all = torch::jit::pop(*stack, op.schema().arguments().size());
    const std::vector<int64_t> wanted = all[1].toIntVector();
    const Stack args(all.begin() + 2, all.end());
    Gradients found = shapes_only_ ? Gradients(wanted.size()) : computed(args, all[0], wanted);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const at::Tensor& argument = args[wanted[i]].toTensor();
      const at::Tensor zeros = argument.new_zeros_symint(argument.sym_sizes());
      found[i] = found[i].defined() ? zeros.copy_(found[i]) : zeros;
    }
    stack->emplace_back(std::move(found));
  }

 private:
  Gradients computed(Stack args, const c10::IValue& seeds, const std::vector<int64_t>& wanted) {
    // A compiled graph runs below autograd.
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
    const c10::impl::ForceDispatchKeyGuard with_autograd(keys);
    for (const int64_t place : wanted) args[place] = leaf(args[place]);
    Gradients given;
    for (const c10::IValue& seed : seeds.toListRef()) given.push_back(tensor_or_none(seed));
    return differentiate(primitive_, std::move(args), given, wanted, false);
  }

  const Primitive& primitive_;
  bool shapes_only_;
};

bool is_traced_index(const c10::IValue& arg) {
  return arg.isTensor() && arg.toTensor().defined() && !arg.toTensor().is_floating_point() &&
         arg.toTensor().key_set().has(c10::DispatchKey::Python);
}

Gradients call_opaque(const Primitive& primitive, Stack stack, const Gradients& seeds,
                      const std::vector<int64_t>& wanted) {
  c10::List<std::optional<at::Tensor>> given;
  for (const at::Tensor& seed : seeds)
    given.push_back(seed.defined() ? std::optional(seed) : std::nullopt);
  stack.insert(stack.begin(), {given, wanted});
  const std::string name = "flbench_gradients::" + primitive.name();
  c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").callBoxed(stack);
  return stack[0].toTensorVector();
}

}  // namespace

Gradients stock_gradients(const Primitive& primitive, Stack args, const Gradients& seeds,
                          const std::vector<int64_t>& wanted) {
  Gradients all(args.size());
  const bool create_graph = at::GradMode::is_enabled();
  const Gradients found =
      !create_graph && std::ranges::any_of(args, is_traced_index)
          ? call_opaque(primitive, std::move(args), seeds, wanted)
          : differentiate(primitive, std::move(args), seeds, wanted, create_graph);
  for (size_t i = 0; i < wanted.size(); ++i) all[wanted[i]] = found[i];
  return all;
}

void define_stock_gradients(const Primitive& primitive) {
  static auto& library = *new torch::Library(torch::Library::FRAGMENT, "flbench_gradients",
                                             std::nullopt, __FILE__, __LINE__);
  const std::string& signature = primitive.declaration().signature;
  if (signature.find('!') != std::string::npos) return;  // what works in place has no gradient
  const std::string schema = primitive.name() + "(Tensor?[] seeds_, int[] wanted_, " +
                             signature.substr(1, signature.rfind(") ->")) + " -> Tensor[]";
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  for (const auto key : {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::Meta}) {
    auto kernel = std::make_unique<OpaqueGradients>(primitive, key == c10::DispatchKey::Meta);
    library.impl(primitive.name().c_str(),
                 torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
  }
}

}  // namespace flbench::spec
