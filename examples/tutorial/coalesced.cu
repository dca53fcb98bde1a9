// SPDX-License-Identifier: Apache-2.0
// Softmax, step 2: a block for each row, so that neighbouring threads touch neighbouring addresses.
#include "block_reduce.cuh"

namespace {

using namespace flbench;

constexpr int THREADS = 256;

template <class T>
__global__ void block_per_row(const T* x, T* y, int64_t width) {
  x += blockIdx.x * width;
  y += blockIdx.x * width;
  float row_max = -INFINITY;
  for (int64_t i = threadIdx.x; i < width; i += THREADS) row_max = fmaxf(row_max, float(x[i]));
  row_max = block_reduce<THREADS>(row_max, Max());
  float total = 0;
  for (int64_t i = threadIdx.x; i < width; i += THREADS) total += expf(float(x[i]) - row_max);
  total = block_reduce<THREADS>(total, Sum());
  for (int64_t i = threadIdx.x; i < width; i += THREADS)
    y[i] = T(expf(float(x[i]) - row_max) / total);
}

KernelResult softmax(const KernelCall& call) {
  const TensorView& y = call.outputs[0];
  if (y.sizes[2] != 1) return declined("needs the last dimension");
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    return gpu::launch(call, "block_per_row", block_per_row<T>, y.sizes[0], THREADS,
                       call.inputs[0].as<T>(), y.as<T>(), y.sizes[1]);
  });
}

FLBENCH_KERNEL("softmax", "cuda", "coalesced", softmax);

}  // namespace
