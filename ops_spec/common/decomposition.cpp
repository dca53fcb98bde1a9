// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/decomposition.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/functorch/DynamicLayer.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "backends/routing/kernel_table.h"
#include "ops_spec/common/library.h"

namespace flbench::spec {
namespace {

constexpr c10::DispatchKeySet TRANSFORM_KEYS({c10::DispatchKey::FuncTorchBatched,
                                              c10::DispatchKey::FuncTorchGradWrapper});

bool has_tangent(const at::Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(0).defined();
}

bool is_tracing() {
  using Key = c10::impl::TorchDispatchModeKey;
  return std::ranges::any_of(std::array{Key::FAKE, Key::PROXY, Key::FUNCTIONAL}, [](Key key) {
    return c10::impl::TorchDispatchModeTLS::get_mode(key).has_value();
  });
}

const char* reason_to_decompose(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  if (tensor.key_set().has_any(TRANSFORM_KEYS)) return UNDER_TRANSFORM;
  if (has_tangent(tensor)) return "it has no forward-mode gradient";
  const bool is_subclass = tensor.key_set().has(c10::DispatchKey::Python) && !is_tracing();
  return is_subclass ? "an operand is a tensor subclass" : nullptr;
}

}  // namespace

bool is_wrapped(const at::Tensor& tensor) {
  return reason_to_decompose(tensor) != nullptr ||
         (tensor.defined() && tensor.key_set().has(c10::DispatchKey::Functionalize));
}

bool is_forward_mode(const Tensors& tensors) {
  const auto is_jvp = [](const at::functorch::DynamicLayer& layer) {
    return layer.key() == at::functorch::TransformType::Jvp;
  };
  return std::ranges::any_of(at::functorch::getDynamicLayerStack(), is_jvp) ||
         std::ranges::any_of(tensors, has_tangent);
}

const char* reason_to_decompose(Args args) {
  for (const c10::IValue& arg : args) {
    const char* reason = arg.isTensor()       ? reason_to_decompose(arg.toTensor())
                         : arg.isTensorList() ? reason_to_decompose(arg.toListRef())
                                              : nullptr;
    if (reason != nullptr) return reason;
  }
  return nullptr;
}

void decompose(const Primitive& primitive, const char* reason, Stack& stack) {
  Stack args = torch::jit::pop(stack, primitive.library_op().schema().arguments().size());
  const c10::IValue given = torch::jit::pop(args);
  const std::string_view variant = library_variant(primitive, given);
  if (variant != routing::STOCK) primitive.decline(variant, args, reason);
  for (at::Tensor& result : primitive.counted_stock(args)) stack.emplace_back(std::move(result));
}

std::vector<int64_t> read_indices(const at::Tensor& indices) {
  const at::Tensor own = indices.cpu().to(at::kLong).contiguous().view(-1);
  if (!is_wrapped(own) && !own.key_set().has(c10::DispatchKey::Python))
    return {own.const_data_ptr<int64_t>(), own.const_data_ptr<int64_t>() + own.numel()};
  std::vector<int64_t> all;
  for (const at::Tensor& index : own.unbind()) all.push_back(index.item<int64_t>());
  return all;
}

}  // namespace flbench::spec
