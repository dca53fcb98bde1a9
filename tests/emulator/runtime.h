// SPDX-License-Identifier: Apache-2.0
// The emulated card, and the host's calls into its runtime.
#pragma once

#include <cstring>
#include <map>

#include "flbench/kernel.h"
#include "tests/emulator/executor.h"

namespace flbench::emulator {

/// Few, so that even a small case has more rows than blocks.
constexpr int PROCESSORS = 5;
/// An A100's with 32 lanes. With 64 it is less, so that wide rows take the other path.
constexpr int SHARED_BYTES = FLBENCH_GPU_LANES == 32 ? MAX_SHARED_BYTES : 64 << 10;
constexpr size_t SHARED_BYTES_UNASKED = 48 << 10;

template <KernelResult (*FUNCTION)(const KernelCall&)>
KernelResult on_emulated_device(const KernelCall& call) {
  static constexpr DeviceInfo DEVICE = {0, FLBENCH_GPU_LANES, PROCESSORS, 1 << 20};
  KernelCall on_device = call;
  on_device.device = &DEVICE;
  return FUNCTION(on_device);
}

inline std::map<const void*, size_t> shared_bytes_asked;

/// Call the result with the kernel's arguments.
template <class... Params>
auto launcher(void (*kernel)(Params...), int64_t blocks, dim3 threads, size_t shared_bytes,
              void* /*stream*/) {
  return [=](const Params&... args) {
    const size_t asked = shared_bytes_asked[reinterpret_cast<const void*>(kernel)];
    if (shared_bytes > std::max(asked, SHARED_BYTES_UNASKED)) {
      return set_fault("more shared memory than the kernel is allowed");
    }
    run({FLBENCH_GPU_LANES, static_cast<unsigned>(blocks), threads, shared_bytes},
        [&] { kernel(args...); });
  };
}

}  // namespace flbench::emulator

using cudaStream_t = struct EmulatedStream*;
/// Its own text.
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;

enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

inline cudaError_t cudaGetLastError() {
  return flbench::emulator::take_fault();
}

inline const char* cudaGetErrorString(cudaError_t error) {
  return error;
}

inline void cudaGetDevice(int* device) {
  *device = 0;
}

inline void cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  using namespace flbench::emulator;
  *value = which == cudaDevAttrMultiProcessorCount ? PROCESSORS : SHARED_BYTES;
}

inline void cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*which*/, int bytes) {
  using namespace flbench::emulator;
  if (bytes > SHARED_BYTES) return set_fault("more shared memory than the device has");
  shared_bytes_asked[kernel] = bytes;
}

inline void cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void* /*kernel*/,
                                                          int threads, int shared_bytes) {
  using namespace flbench::emulator;
  *count = std::min<int>(MAX_THREADS / threads, SHARED_BYTES / std::max(shared_bytes, 1));
}

inline void cudaMemsetAsync(void* data, int byte, size_t count, cudaStream_t /*stream*/) {
  std::memset(data, byte, count);
}
