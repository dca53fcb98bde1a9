// SPDX-License-Identifier: Apache-2.0
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdint>
#include <string_view>
#include <utility>

#include "harness/testbed/allocation_watch.h"
#include "harness/testbed/driver_hooks.h"

namespace flbench::harness {
namespace {

// Not every CUDA Toolkit has cupti.h, so the little that is needed of it is spelt out.
constexpr int CUPTI_SUCCESS = 0;
constexpr int CUPTI_CB_DOMAIN_DRIVER_API = 1;
constexpr int CUPTI_API_EXIT = 1;

struct DriverCall {
  int site;
  const char* function;
  const void* arguments;
  const int* error;
};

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

template <class... Args>
bool call_cupti(const char* name, Args... args) {
  void* function = dlsym(RTLD_DEFAULT, name);
  return function != nullptr &&
         reinterpret_cast<int (*)(Args...)>(function)(args...) == CUPTI_SUCCESS;
}

/// The safe place to detach CUPTI is the end of a driver call.
thread_local bool is_detaching = false;

void on_driver_call(void* /*user*/, int domain, uint32_t /*id*/, const DriverCall* call) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || call->site != CUPTI_API_EXIT) return;
  const std::string_view name = call->function;
  if (name.starts_with("cuCtxSynchronize") && std::exchange(is_detaching, false)) {
    call_cupti("cuptiFinalize");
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

bool subscribe() {
  void* subscriber = nullptr;
  return call_cupti("cuptiSubscribe", &subscriber, &on_driver_call, nullptr) &&
         call_cupti("cuptiEnableDomain", uint32_t{1}, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}

}  // namespace

DriverHooks::DriverHooks() : is_listening_(subscribe()) {}

DriverHooks::~DriverHooks() {
  if (!is_listening_) return;
  is_detaching = true;
  cudaDeviceSynchronize();
  is_detaching = false;
}

}  // namespace flbench::harness
