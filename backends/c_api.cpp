// SPDX-License-Identifier: Apache-2.0
// The C interface that the Python package calls through ctypes: one function, JSON in and out.
// Tensors never pass here; they cross by torch.ops.
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include "backends/device/backing_device.h"
#include "backends/device/flagos.h"
#include "backends/json_call.h"
#include "backends/platforms/pinned_environment.h"
#include "backends/platforms/platform.h"
#include "backends/routing/counts.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routes.h"

namespace flbench {
namespace {

using nlohmann::json;

json kernel_counts() {
  json rows = json::array();
  for (const auto& [outcome, calls] : routing::counts()) {
    rows.push_back({{"op", outcome->op},
                    {"platform", outcome->platform},
                    {"variant", outcome->variant},
                    {"kernel", outcome->declined ? json() : json(outcome->detail)},
                    {"declined", outcome->declined ? json(outcome->detail) : json()},
                    {"calls", calls}});
  }
  return rows;
}

/// For a call that Python hands to PyTorch's own function.
void decline(const json& call) {
  const routing::RoutedOperator& op = *routing::find_operator(call.at("op").get<std::string>());
  const std::string variant =
      call.at("variant").is_null()
          ? std::string(routing::variant_for(op, routing::EntryPoint::Library))
          : call.at("variant").get<std::string>();
  routing::check_variant(op, variant);
  if (variant == routing::STOCK) return;
  const std::string reason = call.at("reason");
  const c10::DeviceType type = c10::Device(call.at("device").get<std::string>()).type();
  routing::counter(op.name(),
                   device::platform_of(type == device::FLAGOS ? device::backing_type() : type),
                   routing::counted_as(variant), true, reason)
      .add();
  if (routing::is_strict()) throw routing::Declined(op.name(), variant, reason.c_str());
}

/// Returns once autograd's thread for the device has let go of all earlier passes, by sending one
/// after them. That one holds nothing of Python's.
void drain_autograd() {
  const c10::InferenceMode off(false);
  const at::Tensor leaf = at::empty({0}, at::Device(device::FLAGOS, 0)).requires_grad_();
  try {
    torch::autograd::grad({leaf}, {leaf}, {leaf});
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): after a fork, there is no thread
  }
}

json call(std::string_view function, const json& argument) {
  if (function == "register_device") {
    device::register_flagos(AUTO_PLATFORM);
    return c10::DeviceTypeName(device::backing_type(), true);
  }
  if (function == "platform_of") {
    return std::string(device::platform_of(c10::Device(argument.get<std::string>()).type()));
  }
  if (function == "pinned_environment") {
    json variables = json::object();
    for (const auto& [name, value] :
         pinned_environment(likely_platform(argument.get<std::string>())))
      variables[name] = value ? json(*value) : json();
    return variables;
  }
  if (function == "push_routes") {
    std::vector<routing::RouteText> routes;
    for (const json& pair : argument) routes.push_back({pair.at(0), pair.at(1), "flbench.route"});
    return routing::push_routes(routes);
  }
  if (function == "route_of") {
    const routing::RoutedOperator* op = routing::find_operator(argument.get<std::string>());
    return std::string(routing::variant_for(*op, routing::EntryPoint::Library));
  }
  if (function == "kernel_counts") return kernel_counts();
  if (function == "load_kernels") {
    return routing::load_kernels(argument.at("path"), argument.at("name"));
  }
  if (function == "pop_routes") {
    routing::pop_routes(argument.get<int64_t>());
  } else if (function == "drain_autograd") {
    drain_autograd();
  } else if (function == "decline") {
    decline(argument);
  } else if (function == "reset_kernel_counts") {
    routing::reset_counts();
  } else if (function == "load_plugin") {
    routing::load_plugin(argument.get<std::string>());
  } else {
    throw std::logic_error("libflbench has no function " + std::string(function));
  }
  return nullptr;
}

}  // namespace
}  // namespace flbench

extern "C" const char* flbench_call(const char* function, const char* argument) {
  return flbench::json_call(flbench::call, function, argument);
}
