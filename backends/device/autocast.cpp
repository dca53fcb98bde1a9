// SPDX-License-Identifier: Apache-2.0
// Autocast on flagos. The backing device's own autocast kernels leave another device's tensors
// alone, so its rules are applied here: each operator that it casts for is cast for in the same
// way.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <set>
#include <span>

#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"

namespace flbench::device {
namespace {

constexpr auto KEY = c10::DispatchKey::AutocastPrivateUse1;

enum class Rule {
  Low,        ///< Inputs take the region's dtype.
  F32,        ///< Inputs become f32.
  F32Result,  ///< The `dtype` argument becomes f32, unless it is given.
  Widest,     ///< Inputs take the widest of their dtypes.
  Refused,    ///< The backing device raises an error.
};

using Names = std::set<std::string_view>;

/// `name` has no overload: all those that the backing device casts for follow one rule.
Rule rule_of(std::string_view name) {
#define FLBENCH_NAME(op, ...) #op,
  static const Names gpu_low = {AT_FORALL_LOWER_PRECISION_FP(FLBENCH_NAME)};
  static const Names gpu_f32_result = {AT_FORALL_FP32_SET_OPT_DTYPE(FLBENCH_NAME)};
  static const Names gpu_widest = {AT_FORALL_PROMOTE(FLBENCH_NAME)};
#undef FLBENCH_NAME
  // PyTorch's headers have no lists for the CPU. Its low-precision operators are the GPU's, as far
  // as it casts for those at all, and these.
  static const Names cpu_low = {"_addmm_activation", "_native_multi_head_attention",
                                "mkldnn_rnn_layer"};
  static const Names cpu_widest = {"cat", "index_copy", "stack"};

  if (gpu_low.contains(name) || cpu_low.contains(name)) return Rule::Low;
  if (backing_type() == c10::kCPU) return cpu_widest.contains(name) ? Rule::Widest : Rule::F32;
  if (name == "binary_cross_entropy") return Rule::Refused;
  if (gpu_f32_result.contains(name)) return Rule::F32Result;
  return gpu_widest.contains(name) ? Rule::Widest : Rule::F32;
}

c10::DispatchKey backing_autocast_key() {
  return at::autocast::get_autocast_dispatch_key_from_device_type(backing_type());
}

at::ScalarType widest(c10::ArrayRef<c10::IValue> args) {
  at::ScalarType type = at::autocast::get_autocast_dtype(FLAGOS);
  for (const c10::IValue& arg : args) {
    if (arg.isTensor()) type = at::autocast::prioritize(type, arg.toTensor(), FLAGOS);
    if (arg.isTensorList()) {
      type = at::autocast::prioritize(type, at::TensorList(arg.toTensorVector()), FLAGOS);
    }
  }
  return type;
}

void cast(c10::IValue& arg, at::ScalarType type) {
  if (arg.isTensor()) {
    arg = at::autocast::cached_cast(type, arg.toTensor(), FLAGOS);
  } else if (arg.isTensorList()) {
    arg = at::autocast::cached_cast(type, at::TensorList(arg.toTensorVector()), FLAGOS);
  }
}

template <Rule RULE>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (RULE == Rule::Refused) return op.callBoxedForDispatchKey(backing_autocast_key(), *stack);
  const c10::impl::ExcludeDispatchKeyGuard once(KEY);
  const size_t count = op.schema().arguments().size();
  const std::span args(stack->end() - static_cast<std::ptrdiff_t>(count), count);
  if (RULE == Rule::F32Result) {
    c10::IValue& dtype = args[op.schema().argumentIndexWithName("dtype").value()];
    if (dtype.isNone() && at::autocast::is_eligible(args[0].toTensor(), FLAGOS)) dtype = at::kFloat;
  } else {
    const at::ScalarType type = RULE == Rule::F32   ? at::kFloat
                                : RULE == Rule::Low ? at::autocast::get_autocast_dtype(FLAGOS)
                                                    : widest(torch::jit::last(*stack, count));
    for (c10::IValue& arg : args) cast(arg, type);
  }
  op.callBoxed(stack);
}

template <Rule RULE>
torch::CppFunction kernel() {
  return torch::CppFunction::makeFromBoxedFunction<&cast_and_call<RULE>>();
}

torch::CppFunction kernel_for(Rule rule) {
  if (rule == Rule::Low) return kernel<Rule::Low>();
  if (rule == Rule::F32) return kernel<Rule::F32>();
  if (rule == Rule::F32Result) return kernel<Rule::F32Result>();
  return rule == Rule::Widest ? kernel<Rule::Widest>() : kernel<Rule::Refused>();
}

/// A GPU casts for the parts of this composite, which ends in f32. Our kernel has no parts.
void cross_entropy(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  static const routing::RoutedOperator* routed = routing::find_operator("cross_entropy_loss");
  if (routed != nullptr &&
      routing::variant_for(*routed, routing::EntryPoint::Aten) != routing::STOCK) {
    return cast_and_call<Rule::F32>(op, stack);
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, KEY), stack);
}

}  // namespace

void register_autocast() {
  at::autocast::set_autocast_dtype(FLAGOS, at::autocast::get_autocast_dtype(backing_type()));
  permanent_library("_", KEY).fallback(torch::CppFunction::makeFallthrough());
  torch::Library& aten = permanent_library("aten", KEY);
  if (backing_type() != c10::kCPU) {
    aten.impl("cross_entropy_loss", torch::CppFunction::makeFromBoxedFunction<&cross_entropy>());
    aten.impl("_cudnn_rnn", torch::CppFunction::makeFallthrough());  // recurrent.cpp casts for it
    aten.impl("trace", kernel<Rule::F32>());  // the GPU's kernel calls sum, which is cast for
  }
  for_each_operator("aten::", [&](const c10::OperatorHandle& op, std::string_view name) {
    if (op.hasKernelForDispatchKey(backing_autocast_key()) && !op.hasKernelForDispatchKey(KEY)) {
      aten.impl(c10::toString(op.operator_name()).c_str(), kernel_for(rule_of(name)));
    }
  });
}

}  // namespace flbench::device
