// SPDX-License-Identifier: Apache-2.0
#include <dlfcn.h>
#include <fmt/format.h>

#include "backends/platforms/platform.h"
#include "harness/testbed/gpu_kernels.h"

namespace flbench::harness {

const GpuKernels& gpu_kernels() {
  static const GpuKernels* kernels = [] {
    void* library = dlopen((install_prefix() / "lib/libflbench_testbed_gpu.so").c_str(), RTLD_NOW);
    if (library == nullptr) {
      throw std::invalid_argument(
          fmt::format("cannot load the harness's GPU kernels: {}; run `make`", dlerror()));
    }
    return reinterpret_cast<const GpuKernels* (*)()>(dlsym(library, "flbench_testbed_kernels"))();
  }();
  return *kernels;
}

}  // namespace flbench::harness
