// SPDX-License-Identifier: Apache-2.0
// Forms of an optimized kernel with its choices made for it. Each is a variant, optimized@NAME,
// that runs only when it is asked for: by `flbench tune`, and then by the route `auto`.
#pragma once

#include <initializer_list>

#include "flbench/gpu_kernel.cuh"

/// 0 in a library whose kernels are loaded under another name.
#ifndef FLBENCH_GPU_CONFIGURATIONS
#define FLBENCH_GPU_CONFIGURATIONS 1
#endif

namespace flbench::gpu {

/// Tries each kernel in turn, until one does not decline.
template <auto... KERNELS, class Problem>
KernelResult first_to_accept(const KernelCall& call, const Problem& problem) {
  KernelResult result = declined("");
  ((result = result.code == KernelResult::Declined ? KERNELS(call, problem) : result), ...);
  return result;
}

struct Configuration {
  const char* variant;
  KernelResult (*function)(const KernelCall&);
  uint64_t needs = 0;
};

/// Returns true, so that it can initialize a static.
inline bool add_configurations(std::initializer_list<const char*> ops,
                               std::initializer_list<Configuration> all) {
  for (const char* op : ops) {
    for (const Configuration& one : all) {
      if (!FLBENCH_GPU_CONFIGURATIONS) break;
      flbench_register_kernel(new KernelInfo{FLBENCH_KERNEL_ABI, op, FLBENCH_GPU_PLATFORM,
                                             one.variant, one.function, one.needs});
    }
  }
  return true;
}

}  // namespace flbench::gpu
