// SPDX-License-Identifier: Apache-2.0
// What every GPU baseline needs: a thread for each element or a block for each row, and a reduction
// through a tree in shared memory.
#pragma once

#include "flbench/gpu_kernel.cuh"

#define FLBENCH_BASELINE_PLATFORM FLBENCH_GPU_PLATFORM
#define FLBENCH_ON_DEVICE __device__

namespace flbench::baseline {
inline namespace on_gpu {

using gpu::dispatch_float;

constexpr int THREADS = 256;

template <class Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (int half = THREADS / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) {
      partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + half]);
    }
    __syncthreads();
  }
  const float result = partial[0];
  __syncthreads();
  return result;
}

/// Those who share a row: here, a block. cpu.h has the same interface.
struct Team {
  using Sum = float;
  static constexpr int64_t SIZE = THREADS;

  __device__ static int64_t member() { return threadIdx.x; }
  __device__ static float sum(Sum value) {
    return block_reduce(value, [](float a, float b) { return a + b; });
  }
  __device__ static float max(float value) {
    return block_reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }
};

template <class Body>
__global__ void thread_per_element(int64_t count, Body body) {
  const int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (i < count) body(i);
}

template <class Body>
__global__ void block_per_row(Body body) {
  body(int64_t{blockIdx.x});
}

template <class Body>
KernelResult each_element(const KernelCall& call, int64_t count, Body body) {
  return gpu::launch(call, "thread_per_element", thread_per_element<Body>,
                     gpu::ceil_div(count, THREADS), THREADS, count, body);
}

template <class Body>
KernelResult each_line(const KernelCall& call, int64_t count, Body body) {
  return each_element(call, count, body);
}

template <class Body>
KernelResult each_row(const KernelCall& call, int64_t rows, int64_t /*width*/, Body body) {
  return gpu::launch(call, "block_per_row", block_per_row<Body>, rows, THREADS, body);
}

}  // namespace on_gpu
}  // namespace flbench::baseline
