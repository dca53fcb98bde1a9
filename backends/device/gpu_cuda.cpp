// SPDX-License-Identifier: Apache-2.0
#include <ATen/Version.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <filesystem>
#include <vector>

#include "backends/device/gpu.h"

namespace flbench::device::gpu {
namespace {

struct TorchCuda {
  TorchCuda() {
    Dl_info torch{};
    dladdr(reinterpret_cast<void*>(&at::get_cpu_capability), &torch);
    const auto path = std::filesystem::path(torch.dli_fname).replace_filename("libtorch_cuda.so");
    if (!std::filesystem::exists(path)) {
      error = "this is not a CUDA build of PyTorch";
      return;
    }
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL);
    void* entry =
        library != nullptr ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    current_stream = reinterpret_cast<decltype(current_stream)>(entry);
    if (entry == nullptr) error = dlerror();
  }

  /// From PyTorch's stable C interface. It returns 0 on success.
  int32_t (*current_stream)(int32_t index, void** stream) = nullptr;
  std::string error;
};

const TorchCuda& torch_cuda() {
  static const TorchCuda loaded;
  return loaded;
}

DeviceInfo query(int index) {
  const auto attribute = [index](cudaDeviceAttr which) {
    int value = 0;
    const cudaError_t error = cudaDeviceGetAttribute(&value, which, index);
    TORCH_CHECK(error == cudaSuccess, "cannot query GPU ", index, ": ", cudaGetErrorString(error));
    return value;
  };
  const int generation = attribute(cudaDevAttrComputeCapabilityMajor);
  // As NVIDIA numbers its cards. The platform's manifest strikes out what other vendors' lack.
  uint64_t capabilities = HAS_PTX_SUPPORT;
  if (generation >= 8) capabilities |= HAS_TF32_SUPPORT;
  if (generation >= 9) capabilities |= HAS_TMA_SUPPORT | HAS_CLUSTER_SUPPORT;
  return {capabilities, attribute(cudaDevAttrWarpSize), attribute(cudaDevAttrMultiProcessorCount),
          attribute(cudaDevAttrL2CacheSize)};
}

}  // namespace

bool is_built() {
  return true;
}

int generation(int index) {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index);
  return major;
}

const std::string& load_torch() {
  return torch_cuda().error;
}

int count() {
  return load_torch().empty() ? c10::impl::getDeviceGuardImpl(c10::kCUDA)->deviceCount() : 0;
}

const DeviceInfo& info(int index) {
  static const auto all = [] {
    std::vector<DeviceInfo> infos(count());
    for (int i = 0; i < count(); ++i) infos[i] = query(i);
    return infos;
  }();
  return all.at(index);
}

std::string name(int index) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, index);
  return properties.name;
}

void* current_stream(int index) {
  void* stream = nullptr;
  TORCH_CHECK(load_torch().empty() && torch_cuda().current_stream(index, &stream) == 0,
              "cannot get the current stream of GPU ", index, ". ", load_torch());
  return stream;
}

bool was_seeded(c10::GeneratorImpl& generator) {
  return static_cast<at::CUDAGeneratorImpl&>(generator).reset_rnn_state();
}

}  // namespace flbench::device::gpu
