// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/gpu_kernels.h"

namespace flbench::harness {
namespace {

__global__ void spin(int64_t cycles) {
  const int64_t start = clock64();
  while (clock64() - start < cycles) {
  }
}

__global__ void fill(uint16_t* data, size_t count, uint16_t value) {
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) {
    data[i] = value;
  }
}

}  // namespace

cudaError_t launch_spin(int64_t cycles, cudaStream_t stream) {
  spin<<<1, 1, 0, stream>>>(cycles);
  return cudaGetLastError();
}

cudaError_t launch_fill(uint16_t* data, size_t count, uint16_t value, cudaStream_t stream) {
  constexpr unsigned THREADS = 256;
  constexpr size_t MAX_BLOCKS = 4096;
  const size_t blocks = count / THREADS < MAX_BLOCKS ? count / THREADS + 1 : MAX_BLOCKS;
  fill<<<static_cast<unsigned>(blocks), THREADS, 0, stream>>>(data, count, value);
  return cudaGetLastError();
}

}  // namespace flbench::harness
