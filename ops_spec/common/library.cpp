// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/library.h"

#include <torch/library.h>

#include "backends/routing/routes.h"
#include "ops_spec/common/autograd.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/stock_gradients.h"

namespace flbench::spec {
namespace {

/// Replaces a call's arguments by `compute(args, variant)`.
template <class Compute>
class BoxedKernel final : public c10::OperatorKernel {
 public:
  explicit BoxedKernel(Compute compute) : compute_(compute) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    const Args all = torch::jit::last(*stack, op.schema().arguments().size());
    Tensors results = compute_(all.slice(0, all.size() - 1), all.back());
    torch::jit::drop(*stack, all.size());
    for (at::Tensor& result : results) stack->emplace_back(std::move(result));
  }

 private:
  Compute compute_;
};

template <class Compute>
torch::CppFunction boxed(c10::DispatchKey key, Compute compute) {
  return torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(
                                  std::make_unique<BoxedKernel<Compute>>(compute)));
}

/// Runs before torch.func's first transform, so that each of them sees PyTorch's operators alone.
class TransformKernel final : public c10::OperatorKernel {
 public:
  explicit TransformKernel(const Primitive& primitive) : primitive_(primitive) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, Stack* stack) {
    decompose(primitive_, UNDER_TRANSFORM, *stack);
  }

 private:
  const Primitive& primitive_;
};

std::string schema_of(const Declaration& declaration) {
  std::string schema = declaration.name + declaration.signature;
  const bool has_keywords = schema.find('*') != std::string::npos;
  return schema.insert(schema.rfind(") ->"),
                       has_keywords ? ", str? variant=None" : ", *, str? variant=None");
}

}  // namespace

std::string_view library_variant(const Primitive& primitive, const c10::IValue& variant) {
  try {
    if (variant.isNone()) return routing::variant_for(primitive, routing::EntryPoint::Library);
    routing::check_variant(primitive, variant.toStringView());
    return variant.toStringView();
  } catch (const std::invalid_argument& error) {
    C10_THROW_ERROR(ValueError, error.what());  // which Python sees as such in every release
  }
}

c10::OperatorHandle define_library_op(const Primitive& primitive) {
  static auto& library =
      *new torch::Library(torch::Library::FRAGMENT, "flbench", std::nullopt, __FILE__, __LINE__);
  const char* name = primitive.name().c_str();
  library.def(schema_of(primitive.declaration()).c_str(), {at::Tag::pt2_compliant_tag});

  const auto on_backing = [&primitive](Args args, const c10::IValue& variant) {
    return primitive.run(library_variant(primitive, variant), args);
  };
  const auto shapes_only = [&primitive](Args args, const c10::IValue& /*variant*/) {
    const WithoutAutocast as_given;
    return primitive.unsupported_reason(args) == nullptr ? primitive.allocate(args)
                                                         : primitive.stock(args);
  };
  library.impl(name, boxed(c10::DispatchKey::CPU, on_backing));
  library.impl(name, boxed(c10::DispatchKey::CUDA, on_backing));
  library.impl(name, boxed(c10::DispatchKey::Meta, shapes_only));
  library.impl(name, torch::dispatch(c10::DispatchKey::Autograd, autograd_kernel(primitive)));
  library.impl(name, torch::dispatch(c10::DispatchKey::FuncTorchDynamicLayerFrontMode,
                                     torch::CppFunction::makeFromBoxedFunctor(
                                         std::make_unique<TransformKernel>(primitive))));
  if (!primitive.declaration().derivative) define_stock_gradients(primitive);
  return c10::Dispatcher::singleton().findSchemaOrThrow(("flbench::" + primitive.name()).c_str(),
                                                        "");
}

}  // namespace flbench::spec
