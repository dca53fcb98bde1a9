// SPDX-License-Identifier: Apache-2.0
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>

#include "harness/testbed/allocation_watch.h"
#include "harness/testbed/driver_hooks.h"

namespace flbench::harness {
namespace {

/// How the arguments of every cuMemAlloc* but cuMemAllocPitch begin.
struct AllocArguments {
  void** data;
  size_t bytes;
};

struct AllocPitchArguments {
  void** data;
  const size_t* pitch;
  size_t width;
  size_t height;
};

/// The safe place to detach CUPTI is the end of a driver call.
thread_local bool is_detaching = false;
std::atomic<DriverHooks::Observer> api_observer = nullptr;

void on_driver_call(void* /*user*/, int domain, uint32_t /*id*/, const cupti::ApiCall* call) {
  if (domain != cupti::DRIVER_API && domain != cupti::RUNTIME_API) return;
  if (const DriverHooks::Observer observer = api_observer) observer(*call);
  if (domain != cupti::DRIVER_API || call->site != cupti::API_EXIT) return;
  const std::string_view name = call->function;
  if (name.starts_with("cuCtxSynchronize") && std::exchange(is_detaching, false)) {
    cupti::call("cuptiFinalize");
    return;
  }
  if (!name.starts_with("cuMem") || name.find("Host") != std::string_view::npos) return;
  if (name.starts_with("cuMemFree")) {
    AllocationWatch::raw_freed(*static_cast<void* const*>(call->arguments));
  } else if (name.starts_with("cuMemAllocPitch") && *call->error == 0) {
    const auto& pitched = *static_cast<const AllocPitchArguments*>(call->arguments);
    AllocationWatch::raw_allocated(*pitched.data, *pitched.pitch * pitched.height);
  } else if (name.starts_with("cuMemAlloc") && *call->error == 0) {
    const auto& plain = *static_cast<const AllocArguments*>(call->arguments);
    AllocationWatch::raw_allocated(*plain.data, plain.bytes);
  }
}

bool subscribe(void*& subscriber) {
  return cupti::call("cuptiSubscribe", &subscriber, &on_driver_call, nullptr) &&
         cupti::call("cuptiEnableDomain", uint32_t{1}, subscriber, cupti::DRIVER_API);
}

}  // namespace

DriverHooks::DriverHooks() : is_listening_(subscribe(subscriber_)) {}

bool DriverHooks::observe(Observer observer) const {
  api_observer = observer;
  const uint32_t is_on = observer != nullptr ? 1 : 0;
  return cupti::call("cuptiEnableDomain", is_on, subscriber_, cupti::RUNTIME_API);
}

DriverHooks::~DriverHooks() {
  if (!is_listening_) return;
  is_detaching = true;
  cudaDeviceSynchronize();
  is_detaching = false;
}

}  // namespace flbench::harness
