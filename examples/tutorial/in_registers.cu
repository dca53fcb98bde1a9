// SPDX-License-Identifier: Apache-2.0
// Softmax, step 3: the row is loaded once, 16 bytes at a time, and stays in registers. Each element
// takes one exponential and no division, which leaves memory as the limit.
#include "block_reduce.cuh"

namespace {

using namespace flbench;

constexpr int THREADS = 128;
constexpr int PER_THREAD = 32;

template <class T>
struct alignas(16) Pack {
  static constexpr int SIZE = 16 / sizeof(T);
  T values[SIZE];
};

template <class T>
__global__ void row_in_registers(const Pack<T>* x, Pack<T>* y, int packs) {
  constexpr int SIZE = Pack<T>::SIZE;
  constexpr int STEPS = PER_THREAD / SIZE;
  x += int64_t{blockIdx.x} * packs;
  y += int64_t{blockIdx.x} * packs;

  // Every index is a constant once the loops are unrolled, or the arrays would be in local memory.
  Pack<T> loaded[STEPS];
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    const int place = step * THREADS + threadIdx.x;
    loaded[step] = x[min(place, packs - 1)];  // without a branch, all loads are in flight at once
  }
  float row[PER_THREAD];
  float row_max = -INFINITY;
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i) {
    row[i] = float(loaded[i / SIZE].values[i % SIZE]);
    row_max = fmaxf(row_max, row[i]);
  }
  row_max = block_reduce<THREADS>(row_max, Max());

  float total = 0;
#pragma unroll
  for (int i = 0; i < PER_THREAD; ++i) {
    row[i] = __expf(row[i] - row_max);
    if (i / SIZE * THREADS + threadIdx.x < packs) total += row[i];
  }
  const float scale = 1 / block_reduce<THREADS>(total, Sum());

#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    Pack<T> result;
#pragma unroll
    for (int i = 0; i < SIZE; ++i) result.values[i] = T(row[step * SIZE + i] * scale);
    const int place = step * THREADS + threadIdx.x;
    if (place < packs) y[place] = result;
  }
}

KernelResult softmax(const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  const int64_t width = x.sizes[1];
  if (x.sizes[2] != 1) return declined("needs the last dimension");
  if (width > THREADS * PER_THREAD) return declined("the row is too wide for a block's registers");
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if (width % Pack<T>::SIZE != 0 || reinterpret_cast<uintptr_t>(x.data) % sizeof(Pack<T>) != 0) {
      return declined("rows do not start on 16 bytes");
    }
    return gpu::launch(call, "row_in_registers", row_in_registers<T>, x.sizes[0], THREADS,
                       x.as<const Pack<T>>(), call.outputs[0].as<Pack<T>>(),
                       static_cast<int>(width / Pack<T>::SIZE));
  });
}

FLBENCH_KERNEL("softmax", "cuda", "in_registers", softmax);

}  // namespace
