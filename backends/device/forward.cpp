// SPDX-License-Identifier: Apache-2.0
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "backends/device/backing_call.h"
#include "backends/device/backing_device.h"
#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"
#include "backends/routing/counts.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"

namespace flbench::device {
namespace {

using routing::EntryPoint;
using torch::jit::Stack;

constexpr std::string_view ATEN = "aten::";

/// Composite for the backing device, but their composite form cannot run on a PrivateUse1 device.
bool needs_forwarding_anyway(const c10::OperatorName& op) {
  return op.overload_name.empty() &&
         (op.name == "aten::copy_" || op.name == "aten::convolution" ||
          op.name == "aten::_convolution" || op.name == "aten::convolution_backward");
}

/// The operator of ours that this ATen overload leads to, or null.
const routing::RoutedOperator* routed_as(const c10::OperatorName& op) {
  const std::string_view name = std::string_view(op.name).substr(ATEN.size());
  const routing::RoutedOperator* routed = routing::find_operator(name);
  if (routed == nullptr || routed->aten().name != name) return nullptr;
  return op.overload_name.empty() || op.overload_name == routed->aten().out_overload ? routed
                                                                                     : nullptr;
}

/// One ATen operator's kernel on flagos.
class Forwarder final : public c10::OperatorKernel {
 public:
  explicit Forwarder(const c10::OperatorName& op)
      : routed_(routed_as(op)),
        entry_point_(op.overload_name.empty() ? EntryPoint::Aten : EntryPoint::AtenOut) {
    const std::string full_name = c10::toString(op);
    stock_calls_ = &routing::counter(routed_ != nullptr ? routed_->name() : full_name,
                                     platform_of(backing_type()), routing::STOCK, false, full_name);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    on_backing(op, *stack, [&] {
      if (routed_ != nullptr) {
        const std::string_view variant = routing::variant_for(*routed_, entry_point_);
        if (variant != routing::STOCK && routed_->try_aten_call(entry_point_, variant, *stack))
          return;
      }
      stock_calls_->add();
      run_stock(op, *stack);
    });
  }

 private:
  const routing::RoutedOperator* routed_;
  EntryPoint entry_point_;
  routing::Counter* stock_calls_;
};

/// A composite that has an operator of ours. A kernel under autograd would lose its gradient, so
/// this one sits above, and calls either torch.ops.flbench or the composite's own parts.
class CompositeEntryPoint final : public c10::OperatorKernel {
 public:
  CompositeEntryPoint(const routing::RoutedOperator& routed, const c10::OperatorName& op)
      : routed_(routed),
        stock_calls_(routing::counter(routed.name(), platform_of(backing_type()), routing::STOCK,
                                      false, op.name)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    const std::string_view variant = routing::variant_for(routed_, EntryPoint::Aten);
    if (variant != routing::STOCK && routed_.try_composite_call(variant, *stack)) return;
    stock_calls_.add();
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  }

 private:
  const routing::RoutedOperator& routed_;
  routing::Counter& stock_calls_;
};

/// Views touch no data, so PyTorch's own functions work on flagos tensors as they are.
void register_views(torch::Library& aten) {
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("unfold", TORCH_FN(at::native::unfold));
  aten.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  aten.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
}

/// Module.to() keeps a parameter's identity, and so its ties, only if this holds.
bool can_share_an_impl(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& tensor) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    return typeid(impl) == typeid(c10::TensorImpl) && !impl.is_python_dispatch() &&
           impl.key_set().has(c10::DispatchKey::Dense) && !impl.is_meta();
  };
  return self.key_set() == from.key_set() || (is_plain(self) && is_plain(from));
}

/// Returns false if `op` is not a composite that we route.
bool register_composite(const c10::OperatorName& op) {
  const routing::RoutedOperator* routed = routed_as(op);
  if (routed == nullptr || !routed->aten().is_composite) return false;
  override_composite(op.name.c_str(), [&] {
    return torch::CppFunction::makeFromBoxedFunctor(
        std::make_unique<CompositeEntryPoint>(*routed, op));
  });
  return true;
}

}  // namespace

void register_forwarding() {
  torch::Library& aten = permanent_library("aten");
  register_views(aten);
  override_composite<can_share_an_impl>("_has_compatible_shallow_copy_type");
  // Copy-on-write needs memory that its storage owns outright.
  aten.impl("_lazy_clone", [](const at::Tensor& self) { return self.clone(); });
  if (backing_type() == c10::kCPU) aten.impl("record_stream", [](at::Tensor&, c10::Stream) {});
  // A fallback alone would not do: composite kernels outrank it, and many fused backing kernels
  // have a slower composite beside them.
  for_each_operator(ATEN, [&](const c10::OperatorHandle& op, std::string_view /*name*/) {
    const c10::OperatorName& name = op.operator_name();
    if (op.hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1) || register_composite(name))
      return;
    if (op.hasKernelForDispatchKey(backing_key()) || needs_forwarding_anyway(name)) {
      aten.impl(c10::toString(name).c_str(),
                torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Forwarder>(name)));
    }
  });
  // Operators outside ATen, such as torch.ops.flbench and extensions', whenever they were defined.
  permanent_library("_").fallback(torch::CppFunction::makeFromBoxedFunction<&forward_to_backing>());
}

}  // namespace flbench::device
