// SPDX-License-Identifier: Apache-2.0
#include "backends/device/forward.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "backends/device/flagos.h"
#include "backends/device/host.h"
#include "backends/device/host_call.h"
#include "backends/device/storage.h"
#include "backends/routing/counts.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"

namespace flbench::device {
namespace {

using routing::Door;
using torch::jit::Stack;

constexpr std::string_view ATEN = "aten::";

/// Composite for the host, but their composite form cannot run on a PrivateUse1 device.
bool needs_forwarding_anyway(const c10::OperatorName& op) {
  return op.overload_name.empty() && (op.name == "aten::copy_" || op.name == "aten::convolution" ||
                                      op.name == "aten::convolution_backward");
}

template <class Body>
void on_host(const c10::OperatorHandle& op, Stack& stack, Body body) {
  // Autograd and autocast have had their turn, on the flagos tensors.
  const c10::impl::ExcludeDispatchKeyGuard below(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  HostCall call(op.schema(), stack);
  try {
    body();
  } catch (...) {
    call.carry_back();
    throw;
  }
  call.carry_back();
  call.wrap_results();
}

void run_stock(const c10::OperatorHandle& op, Stack& stack) {
  op.redispatchBoxed(c10::DispatchKeySet(host_key()), &stack);
}

/// One ATen operator's kernel on flagos.
class Forwarder final : public c10::OperatorKernel {
 public:
  explicit Forwarder(const c10::OperatorName& op) {
    const std::string_view name = std::string_view(op.name).substr(ATEN.size());
    const routing::RoutedOperator* routed = routing::find_operator(name);
    if (routed != nullptr && routed->aten().name == name &&
        (op.overload_name.empty() || op.overload_name == routed->aten().out_overload)) {
      routed_ = routed;
      door_ = op.overload_name.empty() ? Door::Aten : Door::AtenOut;
    }
    const std::string full_name = c10::toString(op);
    stock_calls_ = &routing::counter(routed_ != nullptr ? routed_->name() : full_name,
                                     platform_of(host_type()), routing::STOCK, false, full_name);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    on_host(op, *stack, [&] {
      if (routed_ != nullptr) {
        const std::string_view variant = routing::variant_for(*routed_, door_);
        if (variant != routing::STOCK && routed_->try_aten_call(door_, variant, *stack)) return;
      }
      stock_calls_->add();
      run_stock(op, *stack);
    });
  }

 private:
  const routing::RoutedOperator* routed_ = nullptr;
  Door door_ = Door::Aten;
  routing::Counter* stock_calls_;
};

/// Operators outside ATen, such as torch.ops.flbench and extensions', whenever they were defined.
void forward_any(const c10::OperatorHandle& op, Stack* stack) {
  on_host(op, *stack, [&] { run_stock(op, *stack); });
}

/// Views touch no data, so PyTorch's own functions work on flagos tensors as they are.
void register_views(torch::Library& aten) {
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("unfold", TORCH_FN(at::native::unfold));
  aten.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  aten.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
}

torch::Library& permanent_library(const char* name) {
  return *new torch::Library(torch::Library::IMPL, name, c10::DispatchKey::PrivateUse1, __FILE__,
                             __LINE__);
}

}  // namespace

void register_forwarding() {
  torch::Library& aten = permanent_library("aten");
  register_views(aten);
  // A fallback alone would not do: composite kernels outrank it, and many fused host kernels have
  // a slower composite beside them.
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with(ATEN) ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) continue;
    if (op->hasKernelForDispatchKey(host_key()) || needs_forwarding_anyway(name)) {
      aten.impl(c10::toString(name).c_str(),
                torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Forwarder>(name)));
    }
  }
  permanent_library("_").fallback(torch::CppFunction::makeFromBoxedFunction<&forward_any>());
}

}  // namespace flbench::device
