// SPDX-License-Identifier: Apache-2.0
// Softmax, step 1: a thread for each row, as one would write it for a CPU.
#include "flbench/gpu_kernel.cuh"

namespace {

using namespace flbench;

constexpr int THREADS = 64;

template <class T>
__global__ void thread_per_row(const T* x, T* y, int64_t rows, int64_t width) {
  const int64_t row = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (row >= rows) return;
  x += row * width;
  y += row * width;
  float row_max = -INFINITY;
  for (int64_t i = 0; i < width; ++i) row_max = fmaxf(row_max, float(x[i]));
  double total = 0;  // one fp32 running sum would lose digits on a long row
  for (int64_t i = 0; i < width; ++i) total += expf(float(x[i]) - row_max);
  for (int64_t i = 0; i < width; ++i) y[i] = T(expf(float(x[i]) - row_max) / float(total));
}

KernelResult softmax(const KernelCall& call) {
  const TensorView& y = call.outputs[0];  // [rows, width, inner]
  if (y.sizes[2] != 1) return declined("needs the last dimension");
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    return gpu::launch(call, "thread_per_row", thread_per_row<T>,
                       gpu::ceil_div(y.sizes[0], THREADS), THREADS, call.inputs[0].as<T>(),
                       y.as<T>(), y.sizes[0], y.sizes[1]);
  });
}

FLBENCH_KERNEL("softmax", "cuda", "naive", softmax);

}  // namespace
