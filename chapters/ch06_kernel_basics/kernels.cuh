// SPDX-License-Identifier: Apache-2.0
// Each problem has one kernel. The variants differ in a single parameter of it.
#pragma once

#include "chapters/ch06_kernel_basics/problems.h"
#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::kernel_basics {

constexpr int THREADS = KINDS * WIDTH;

/// A block reads its rows with coalesced loads, and then each thread adds up one of them.
template <int PITCH>
__global__ void sum_rows(const float* x, float* sums, int64_t rows) {
  __shared__ float tile[THREADS][PITCH];
  const int64_t first_row = int64_t{blockIdx.x} * THREADS;
  float held[WIDTH];
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) {
    const int64_t index = first_row * WIDTH + i * THREADS + threadIdx.x;
    held[i] = index < rows * WIDTH ? x[index] : 0;
  }
#pragma unroll
  for (int i = 0; i < WIDTH; ++i)
    tile[(i * THREADS + threadIdx.x) / WIDTH][threadIdx.x % WIDTH] = held[i];
  __syncthreads();
  float sum = 0;
  for (int column = 0; column < WIDTH; ++column) sum += tile[threadIdx.x][column];
  if (first_row + threadIdx.x < rows) sums[first_row + threadIdx.x] = sum;
}

template <int KIND>
__device__ float iterate(float x) {
  float y = x;
#pragma unroll 16
  for (int i = 0; i < STEPS; ++i) y = step<KIND>(x, y);
  return y;
}

/// `Assignment::element()` is the one of its block's elements that a thread takes.
template <class Assignment>
__global__ void iterate_each(const float* x, float* y, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * THREADS + Assignment::element();
  if (i >= count) return;
  switch (i % KINDS) {
    case 0:
      y[i] = iterate<0>(x[i]);
      break;
    case 1:
      y[i] = iterate<1>(x[i]);
      break;
    case 2:
      y[i] = iterate<2>(x[i]);
      break;
    default:
      y[i] = iterate<3>(x[i]);
  }
}

class Counted : public Technique {
  Facts facts(const KernelCall& call) final {
    return {{"kernel.elements", static_cast<double>(call.inputs[0].numel())}};
  }
};

template <int PITCH>
class RowSums final : public Counted {
  KernelResult run(const KernelCall& call) override {
    const int64_t rows = call.inputs[0].sizes[0];
    return gpu::launch(call, PITCH == WIDTH ? "plain_tile" : "padded_tile", sum_rows<PITCH>,
                       ceil_div(rows, THREADS), THREADS, call.inputs[0].as<const float>(),
                       call.outputs[0].as<float>(), rows);
  }
};

template <class Assignment>
class Iterations final : public Counted {
  KernelResult run(const KernelCall& call) override {
    const int64_t count = call.inputs[0].numel();
    return gpu::launch(call, Assignment::NAME, iterate_each<Assignment>, ceil_div(count, THREADS),
                       THREADS, call.inputs[0].as<const float>(), call.outputs[0].as<float>(),
                       count);
  }
};

}  // namespace flbench::chapters::kernel_basics
