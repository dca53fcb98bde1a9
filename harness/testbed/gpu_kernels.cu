// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/gpu_kernels.h"

namespace flbench::harness {
namespace {

constexpr unsigned THREADS = 256;

/// For a grid-stride loop.
unsigned blocks_for(size_t count) {
  constexpr size_t MAX_BLOCKS = 4096;
  return static_cast<unsigned>(count / THREADS < MAX_BLOCKS ? count / THREADS + 1 : MAX_BLOCKS);
}

__global__ void spin(int64_t cycles) {
  const int64_t start = clock64();
  while (clock64() - start < cycles) {
  }
}

/// A preempted kernel may go on on another SM, whose clock need not agree.
__global__ void probe_preemption(int64_t cycles, int64_t* lost_cycles) {
  constexpr int64_t LONGEST_STEP = 50'000;
  int64_t lost = 0;
  for (int64_t last = clock64(), elapsed = 0; elapsed < cycles;) {
    const int64_t now = clock64();
    const int64_t step = now < last ? last - now : now - last;
    if (step > LONGEST_STEP) lost += step;
    elapsed += step;
    last = now;
  }
  *lost_cycles = lost;
}

__global__ void read_zeros(uint4* zeros, size_t count) {
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  unsigned bits = 0;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) {
    const uint4 value = zeros[i];
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits != 0) zeros->x = 0;  // never, but it keeps the loads
}

__global__ void fill(uint16_t* data, size_t count, uint16_t value) {
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) {
    data[i] = value;
  }
}

cudaError_t launch_spin(int64_t cycles, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(cycles);
  return cudaGetLastError();
}

cudaError_t launch_preemption_probe(int64_t cycles, int64_t* lost_cycles, cudaStream_t stream) {
  probe_preemption<<<1, 1, 0, stream>>>(cycles, lost_cycles);
  return cudaGetLastError();
}

cudaError_t launch_read(void* zeros, size_t bytes, cudaStream_t stream) {
  const size_t count = bytes / sizeof(uint4);
  read_zeros<<<blocks_for(count), THREADS, 0, stream>>>(static_cast<uint4*>(zeros), count);
  return cudaGetLastError();
}

cudaError_t launch_fill(uint16_t* data, size_t count, uint16_t value, cudaStream_t stream) {
  fill<<<blocks_for(count), THREADS, 0, stream>>>(data, count, value);
  return cudaGetLastError();
}

}  // namespace

extern "C" const GpuKernels* flbench_testbed_kernels() {
  static const GpuKernels all = {launch_spin, launch_preemption_probe, launch_read, launch_fill};
  return &all;
}

}  // namespace flbench::harness
