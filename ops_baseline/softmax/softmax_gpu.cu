// SPDX-License-Identifier: Apache-2.0
// Softmax with one block per row. Each pass reads the row from global memory an element at a time,
// and the block combines its partial results through a tree in shared memory.
#include <cmath>

#include "ops_baseline/common/gpu.cuh"

namespace flbench::baseline {
namespace {

/// The offsets that this thread visits in its block's row of [outer, width, inner].
struct RowSpan {
  __device__ RowSpan(int64_t width, int64_t inner) : step(THREADS * inner) {
    const int64_t row = blockIdx.x / inner * width * inner + blockIdx.x % inner;
    first = row + threadIdx.x * inner;
    last = row + width * inner;
  }
  int64_t step, first, last;
};

template <class T>
__global__ void softmax_per_row(const T* x, T* y, int64_t width, int64_t inner) {
  const RowSpan span(width, inner);
  float row_max = -INFINITY;
  for (int64_t i = span.first; i < span.last; i += span.step) row_max = fmaxf(row_max, float(x[i]));
  row_max = block_reduce(row_max, [](float a, float b) { return fmaxf(a, b); });
  float total = 0;
  for (int64_t i = span.first; i < span.last; i += span.step) total += expf(float(x[i]) - row_max);
  total = block_reduce(total, [](float a, float b) { return a + b; });
  for (int64_t i = span.first; i < span.last; i += span.step) {
    y[i] = T(expf(float(x[i]) - row_max) / total);
  }
}

template <class T>
__global__ void softmax_backward_per_row(const T* dy, const T* y, T* dx, int64_t width,
                                         int64_t inner) {
  const RowSpan span(width, inner);
  float dot = 0;
  for (int64_t i = span.first; i < span.last; i += span.step) dot += float(dy[i]) * float(y[i]);
  dot = block_reduce(dot, [](float a, float b) { return a + b; });
  for (int64_t i = span.first; i < span.last; i += span.step) {
    dx[i] = T((float(dy[i]) - dot) * float(y[i]));
  }
}

KernelResult forward(const KernelCall& call) {
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const TensorView& y = call.outputs[0];
    return gpu::launch(call, "block_per_row", softmax_per_row<T>, y.sizes[0] * y.sizes[2], THREADS,
                       call.inputs[0].as<T>(), y.as<T>(), y.sizes[1], y.sizes[2]);
  });
}

KernelResult backward(const KernelCall& call) {
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const TensorView& dx = call.outputs[0];
    return gpu::launch(call, "block_per_row", softmax_backward_per_row<T>,
                       dx.sizes[0] * dx.sizes[2], THREADS, call.inputs[0].as<T>(),
                       call.inputs[1].as<T>(), dx.as<T>(), dx.sizes[1], dx.sizes[2]);
  });
}

FLBENCH_KERNEL("softmax", FLBENCH_GPU_PLATFORM, "baseline", forward);
FLBENCH_KERNEL("softmax_backward", FLBENCH_GPU_PLATFORM, "baseline", backward);

}  // namespace
}  // namespace flbench::baseline
