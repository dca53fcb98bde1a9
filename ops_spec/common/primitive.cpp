// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/primitive.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>

#include "backends/device/host.h"
#include "backends/routing/counts.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"
#include "ops_spec/common/launch.h"
#include "ops_spec/common/library.h"
#include "ops_spec/common/rival.h"

namespace flbench::spec {
namespace {

c10::Device common_device(const std::string& op, Args args) {
  std::optional<c10::Device> device;
  for (const c10::IValue& arg : args) {
    if (!arg.isTensor() || !arg.toTensor().defined()) continue;
    const c10::Device here = arg.toTensor().device();
    if (!device || device->is_cpu()) device = here;
  }
  TORCH_CHECK(device, op, " needs at least one tensor");
  return *device;
}

bool all_on(c10::Device device, Args args) {
  return std::all_of(args.begin(), args.end(), [&](const c10::IValue& arg) {
    return !arg.isTensor() || !arg.toTensor().defined() || arg.toTensor().device() == device;
  });
}

bool shares_storage(const at::Tensor& tensor, Args args) {
  return std::any_of(args.begin(), args.end(), [&](const c10::IValue& arg) {
    return arg.isTensor() && arg.toTensor().defined() && arg.toTensor().is_alias_of(tensor);
  });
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
  TORCH_INTERNAL_ASSERT(aten_op_ != nullptr, name(),
                        " has no ATen operator, so it must define stock()");
  return call_boxed(*aten_op_, args.vec());
}

std::optional<Tensors> Primitive::try_kernel(std::string_view variant, Args args,
                                             Args destinations) const {
  const c10::Device host = common_device(name(), args);
  const std::string_view platform = device::platform_of(host.type());
  const auto decline = [&](const char* reason) {
    routing::counter(name(), platform, variant, true, reason).add();
    if (routing::is_strict()) throw routing::Declined(name(), variant, reason);
    return std::nullopt;
  };
  if (!all_on(host, args) || !all_on(host, destinations)) return decline("devices differ");
  if (const char* reason = objection(args)) return decline(reason);
  const KernelInfo* kernel =
      routing::find_kernel(name(), platform, variant, device::device_info(host).capabilities);
  if (kernel == nullptr) return decline("it has no kernel for this device");

  const c10::OptionalDeviceGuard guard(host.is_cpu() ? std::nullopt : std::optional(host));
  if (const Rival* rival = rival_of(*kernel)) {
    if (!destinations.empty()) return decline("a rival takes no out=");
    Tensors results = (*rival)(args);
    TORCH_CHECK(results.size() == library_op_->schema().returns().size(), "the ", variant,
                " variant of ", name(), " gave ", results.size(), " results");
    routing::counter(name(), platform, variant, false, variant).add();
    return results;
  }
  Tensors outputs = allocate(args);
  if (const char* reason = adopt_destinations(outputs, destinations, args)) return decline(reason);
  const bool is_empty = std::all_of(outputs.begin(), outputs.end(),
                                    [](const at::Tensor& output) { return output.numel() == 0; });
  const KernelResult result =
      is_empty ? ran("empty") : launch(*kernel, operands(args, outputs), host);
  if (result.code == KernelResult::Declined) return decline(result.text);
  TORCH_CHECK(result.code == KernelResult::Ran, "the ", variant, " kernel of ", name(),
              " failed: ", result.text);
  routing::counter(name(), platform, variant, false, result.text).add();

  for (size_t i = 0; i < destinations.size(); ++i) {
    const at::Tensor& out = destinations[i].toTensor();
    if (!out.is_same(outputs[i])) outputs[i] = out.copy_(outputs[i]);
  }
  return outputs;
}

Tensors Primitive::run(std::string_view variant, Args args) const {
  if (variant != routing::STOCK) {
    if (auto outputs = try_kernel(variant, args, {})) return *std::move(outputs);
  }
  routing::counter(name(), device::platform_of(common_device(name(), args).type()), routing::STOCK,
                   false, aten_op_ != nullptr ? aten_op_->operator_name().name : "composition")
      .add();
  return stock(args);
}

bool Primitive::try_aten_call(routing::Door door, std::string_view variant, Stack& stack) const {
  const c10::FunctionSchema& schema = aten_op_->schema();
  const size_t outs = door == routing::Door::AtenOut ? schema.returns().size() : 0;
  const Args all = torch::jit::last(stack, schema.arguments().size() + outs);
  auto outputs = try_kernel(variant, all.slice(0, all.size() - outs), all.slice(all.size() - outs));
  if (!outputs) return false;
  torch::jit::drop(stack, all.size());
  for (at::Tensor& output : *outputs) stack.emplace_back(std::move(output));
  return true;
}

Tensors call_boxed(const c10::OperatorHandle& op, Stack stack) {
  op.callBoxed(stack);
  Tensors results;
  for (c10::IValue& value : stack) results.push_back(std::move(value).toTensor());
  return results;
}

}  // namespace flbench::spec
