// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/primitive.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>

#include <bit>

#include "backends/device/backing_device.h"
#include "backends/device/flagos.h"
#include "backends/routing/counts.h"
#include "backends/routing/families.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"
#include "backends/routing/tuned.h"
#include "ops_spec/common/autograd.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/launch.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/common/library.h"
#include "ops_spec/common/problem.h"
#include "ops_spec/common/rival.h"

namespace flbench::spec {
namespace {

/// Visits the defined tensors, those in lists too.
template <class Visit>
void for_each_tensor(Args args, Visit visit) {
  for (const c10::IValue& arg : args) {
    if (arg.isTensor() && arg.toTensor().defined()) visit(arg.toTensor());
    if (!arg.isTensorList()) continue;
    for (const c10::IValue& item : arg.toListRef()) visit(item.toTensor());
  }
}

c10::Device common_device(const std::string& op, Args args) {
  std::optional<c10::Device> device;
  for_each_tensor(args, [&](const at::Tensor& tensor) {
    if (!device || device->is_cpu()) device = tensor.device();
  });
  TORCH_CHECK(device, op, " needs at least one tensor");
  return *device;
}

std::string_view platform_of(const std::string& op, Args args) {
  const c10::DeviceType type = common_device(op, args).type();
  return device::platform_of(type == device::FLAGOS ? device::backing_type() : type);
}

bool all_on(c10::Device device, Args args) {
  bool all = true;
  for_each_tensor(args, [&](const at::Tensor& tensor) { all &= tensor.device() == device; });
  return all;
}

template <class Predicate>
bool any_tensor(Args args, Predicate holds) {
  bool any = false;
  for_each_tensor(args, [&](const at::Tensor& tensor) { any |= holds(tensor); });
  return any;
}

bool has_any_key(Args args, c10::DispatchKeySet keys) {
  return any_tensor(args, [&](const at::Tensor& tensor) { return tensor.key_set().has_any(keys); });
}

bool has_symbolic_sizes(Args args) {
  return any_tensor(args, [](const at::Tensor& tensor) {
    return tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  });
}

bool shares_storage(const at::Tensor& tensor, Args args) {
  return any_tensor(args, [&](const at::Tensor& other) { return other.is_alias_of(tensor); });
}

/// Has the kernel write straight to each `out=` tensor that is laid out as it expects.
const char* adopt_destinations(Tensors& outputs, Args destinations, Args args) {
  for (size_t i = 0; i < destinations.size(); ++i) {
    const at::Tensor& out = destinations[i].toTensor();
    if (out.dtype() != outputs[i].dtype()) return "out= has another dtype than the result";
    if (out.sizes() != outputs[i].sizes()) {
      if (out.numel() != 0) return "out= has another shape than the result";
      at::native::resize_output(out, outputs[i].sizes());
    }
    if (out.strides() == outputs[i].strides() && !shares_storage(out, args)) outputs[i] = out;
  }
  return nullptr;
}

}  // namespace

Primitive::Primitive(Declaration declaration)
    : RoutedOperator(declaration.name, declaration.aten), declaration_(std::move(declaration)) {}

void Primitive::publish() {
  library_op_ = new c10::OperatorHandle(define_library_op(*this));
  if (!aten().name.empty()) {
    aten_op_ = new c10::OperatorHandle(
        c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + aten().name).c_str(), ""));
  }
  routing::add_operator(*this);
}

Tensors Primitive::stock(Args args) const {
  TORCH_INTERNAL_ASSERT(aten_op_ != nullptr && !aten().is_composite, name(),
                        " has no ATen operator, so it must define stock()");
  return call_boxed(*aten_op_, args.vec());
}

bool Primitive::finish_if_empty(Args /*args*/, Tensors& outputs) const {
  return std::ranges::all_of(outputs, [](const at::Tensor& output) { return output.numel() == 0; });
}

TuningKey Primitive::tuning_key(Args args) const {
  at::Tensor first;
  for_each_tensor(args, [&](const at::Tensor& tensor) {
    if (!first.defined()) first = tensor;
  });
  if (first.dim() == 0 || first.numel() == 0) return {};
  const int64_t width = first.size(-1);
  return {name(), dtype_name(first.scalar_type()),
          fmt::format("{}x{}{}", std::bit_ceil(static_cast<uint64_t>(first.numel() / width)), width,
                      first.is_contiguous() ? "" : " strided")};
}

std::string_view Primitive::untuned_variant(Args /*args*/) const {
  return routing::OPTIMIZED;
}

std::string_view Primitive::settled(std::string_view variant, Args args) const {
  if (variant != routing::AUTO) return variant;
  const c10::Device device = common_device(name(), args);
  const bool is_on_cpu =
      device.is_cpu() || (device.type() == device::FLAGOS && device::backing_type() == c10::kCPU);
  const routing::Winners& winners = routing::winners_on(
      is_on_cpu ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, device.index()));
  // Making a key takes as long as a small call does.
  const auto first = winners.lower_bound({std::string(tuned_as(args)), {}, {}});
  if (first == winners.end() || first->first.op != tuned_as(args) || has_symbolic_sizes(args) ||
      unsupported_reason(args) != nullptr || kernel_part(args) != nullptr)
    return untuned_variant(args);
  const auto found = winners.find(tuning_key(args));
  return found != winners.end() ? found->second : untuned_variant(args);
}

void Primitive::decline(std::string_view variant, Args args, const char* reason) const {
  routing::counter(name(), platform_of(name(), args), routing::counted_as(variant), true, reason)
      .add();
  if (routing::is_strict()) throw routing::Declined(name(), variant, reason);
}

std::optional<Tensors> Primitive::try_kernel(std::string_view variant, Args args,
                                             Args destinations) const {
  const c10::Device backing = common_device(name(), args);
  const std::string_view platform = device::platform_of(backing.type());
  const auto decline = [&](const char* reason) {
    this->decline(variant, args, reason);
    return std::nullopt;
  };
  if (!all_on(backing, args) || !all_on(backing, destinations)) return decline("devices differ");
  if (const char* reason = unsupported_reason(args)) return decline(reason);
  const char* part = kernel_part(args);
  const auto find = [&](std::string_view op) {
    return routing::find_kernel(op, platform, variant, device::device_info(backing).capabilities);
  };
  const KernelInfo* kernel =
      part == nullptr ? find(name()) : find(name() + routing::PART_SEPARATOR + part);
  if (kernel == nullptr) {
    return decline(part == nullptr ? "it has no kernel for this device"
                                   : "it has no kernel for operands of this form");
  }

  const c10::OptionalDeviceGuard guard(backing.is_cpu() ? std::nullopt : std::optional(backing));
  if (const TensorVariant* function = tensor_variant_of(*kernel)) {
    if (!destinations.empty()) return decline("this variant takes no out=");
    Tensors results = (*function)(args);
    TORCH_CHECK(results.size() == library_op_->schema().returns().size(), "the ", variant,
                " variant of ", name(), " gave ", results.size(), " results");
    routing::counter(name(), platform, routing::counted_as(variant), false,
                     tensor_variant_kernel_name(*kernel))
        .add();
    return results;
  }
  const KernelAllocations direct(backing);
  Tensors outputs = allocate(args);
  if (const char* reason = adopt_destinations(outputs, destinations, args)) return decline(reason);
  const bool is_empty = finish_if_empty(args, outputs);
  at::RecordFunction profiled(at::RecordScope::FUNCTION);
  if (profiled.isActive()) profiled.before(fmt::format("flbench::{}[{}]", name(), variant));
  const Operands seen = is_empty ? Operands() : operands(args, outputs);
  const KernelResult result = is_empty ? ran("empty") : launch(*kernel, seen, backing);
  if (result.code == KernelResult::Declined) return decline(result.text);
  TORCH_CHECK(result.code == KernelResult::Ran, "the ", variant, " kernel of ", name(),
              " failed: ", result.text);
  routing::counter(name(), platform, routing::counted_as(variant), false, result.text).add();

  for (const size_t i : seen.copied_results) outputs[i].copy_(seen.outputs[i].tensor);
  for (size_t i = 0; i < destinations.size(); ++i) {
    const at::Tensor& out = destinations[i].toTensor();
    if (!out.is_same(outputs[i])) outputs[i] = out.copy_(outputs[i]);
  }
  return outputs;
}

Tensors Primitive::counted_stock(Args args) const {
  routing::counter(name(), platform_of(name(), args), routing::STOCK, false,
                   aten_op_ != nullptr ? aten_op_->operator_name().name : "composition")
      .add();
  const WithoutAutocast as_given;
  return stock(args);
}

Tensors Primitive::run(std::string_view variant, Args args) const {
  variant = settled(variant, args);
  if (variant != routing::STOCK) {
    const WithoutAutocast as_given;
    if (auto outputs = try_kernel(variant, args, {})) return *std::move(outputs);
  }
  Tensors results = counted_stock(args);
  // A compiled graph counts on the strides that the shape-only kernel gave, unless autograd has
  // recorded stock() itself.
  if (!declaration_.stock_saves && !results[0].requires_grad() &&
      unsupported_reason(args) == nullptr)
    results[0] = laid_out_as(allocate(args)[0], results[0]);
  return results;
}

bool Primitive::try_aten_call(routing::EntryPoint entry_point, std::string_view variant,
                              Stack& stack) const {
  const c10::FunctionSchema& schema = aten_op_->schema();
  const size_t outs = entry_point == routing::EntryPoint::AtenOut ? schema.returns().size() : 0;
  const Args all = torch::jit::last(stack, schema.arguments().size() + outs);
  const Args args = all.slice(0, all.size() - outs);
  variant = settled(variant, args);
  if (variant == routing::STOCK) return false;
  auto outputs = try_kernel(variant, args, all.slice(all.size() - outs));
  if (!outputs) return false;
  match_aten(args, *outputs, device::backing_type());
  torch::jit::drop(stack, all.size());
  for (at::Tensor& output : *outputs) stack.emplace_back(std::move(output));
  return true;
}

bool Primitive::try_composite_call(std::string_view variant, Stack& stack) const {
  const size_t given = aten_op_->schema().arguments().size();
  Stack call = from_aten(torch::jit::last(stack, given));
  const Args args = call;
  const char* reason =
      all_on(common_device(name(), args), args) ? reason_to_decompose(args) : "devices differ";
  if (reason == nullptr) reason = unsupported_with_autograd(*this, args);
  if (reason != nullptr) {
    if (variant == routing::AUTO) variant = untuned_variant(args);
    if (variant != routing::STOCK) decline(variant, args, reason);
    return false;
  }
  // A traced call is settled each time that it runs, unless its backward depends on the choice.
  if (!has_any_key(args, c10::python_ks) || !declaration_.stock_saves)
    variant = settled(variant, args);
  if (variant == routing::STOCK) return false;
  prepare_composite_call(call);
  call.emplace_back(variant);
  const BackwardFollowsRoutes routed;
  at::Tensor result = call_boxed(*library_op_, std::move(call))[0];
  torch::jit::drop(stack, given);
  stack.emplace_back(std::move(result));
  return true;
}

const Primitive& primitive_named(std::string_view name) {
  const auto* primitive = dynamic_cast<const Primitive*>(routing::find_operator(name));
  if (primitive == nullptr) routing::check_built(name);
  TORCH_INTERNAL_ASSERT(primitive != nullptr, "there is no primitive ", name);
  return *primitive;
}

void save_a_copy(c10::IValue& argument) {
  const at::Tensor& tensor = argument.toTensor();
  // A compiled graph chooses for itself what to save.
  if (!at::GradMode::is_enabled() || !tensor.requires_grad() ||
      tensor.key_set().has(c10::DispatchKey::Python))
    return;
  // Autocast's cast is held by the caller's stack and by ours, and by nothing else.
  if (tensor.use_count() > 2 || tensor.storage().use_count() > 1) argument = tensor.clone();
}

Tensors call_boxed(const c10::OperatorHandle& op, Stack stack) {
  op.callBoxed(stack);
  Tensors results;
  for (c10::IValue& value : stack)
    results.push_back(value.isNone() ? at::Tensor() : std::move(value).toTensor());
  return results;
}

}  // namespace flbench::spec
