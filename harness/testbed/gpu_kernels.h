// SPDX-License-Identifier: Apache-2.0
// The harness's own GPU kernels. They are a library apart, so that a run on a CPU needs no CUDA
// compiled.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace flbench::harness {

/// Each launches one kernel.
struct GpuKernels {
  /// Occupies one thread for a number of clock cycles. It waits for nothing, so it cannot deadlock.
  cudaError_t (*spin)(int64_t cycles, cudaStream_t stream);
  /// Spins in the same way, and stores how many of the cycles it was not running in.
  cudaError_t (*probe_preemption)(int64_t cycles, int64_t* lost_cycles, cudaStream_t stream);
  /// Loads a buffer of zeros through L2.
  cudaError_t (*read)(void* zeros, size_t bytes, cudaStream_t stream);
  cudaError_t (*fill)(uint16_t* data, size_t count, uint16_t value, cudaStream_t stream);
};

/// Loads the library at first. Throws std::invalid_argument if it cannot.
const GpuKernels& gpu_kernels();

}  // namespace flbench::harness
