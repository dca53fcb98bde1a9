// SPDX-License-Identifier: Apache-2.0
// The C interface that the Python package calls through ctypes: one function, JSON in and out.
// Tensors never pass here; they cross by torch.ops.
#include <c10/util/Exception.h>

#include <nlohmann/json.hpp>

#include "backends/device/flagos.h"
#include "backends/device/host.h"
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

json call(std::string_view function, const json& argument) {
  if (function == "register_device") {
    device::register_flagos(AUTO_PLATFORM);
    return std::string(device::platform_of(device::host_type()));
  }
  if (function == "push_routes") {
    std::vector<routing::RouteText> routes;
    for (const json& pair : argument) routes.push_back({pair.at(0), pair.at(1), "flbench.route"});
    return routing::push_routes(routes);
  }
  if (function == "kernel_counts") return kernel_counts();
  if (function == "pop_routes") {
    routing::pop_routes(argument.get<int64_t>());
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

/// Returns {"value": ...}, {"bad_input": message} or {"error": message}, valid until this thread's
/// next call.
extern "C" const char* flbench_call(const char* function, const char* argument) {
  thread_local std::string text;
  nlohmann::json reply;
  try {
    reply = {{"value", flbench::call(function, nlohmann::json::parse(argument))}};
  } catch (const std::invalid_argument& error) {
    reply = {{"bad_input", error.what()}};
  } catch (const c10::Error& error) {
    reply = {{"error", error.what_without_backtrace()}};
  } catch (const std::exception& error) {
    reply = {{"error", error.what()}};
  }
  text = reply.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text.c_str();
}
