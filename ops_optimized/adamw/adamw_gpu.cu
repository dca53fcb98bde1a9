// SPDX-License-Identifier: Apache-2.0
// Fused multi-tensor AdamW on a GPU. The bound is memory bandwidth, or launch overhead for small
// tensors. The baseline launches once for each tensor. Here one launch serves many, with their
// addresses in its arguments, and each thread moves 16 bytes per access. Blocks are small, to keep
// the tail effect short.
#include "ops_optimized/adamw/adamw_math.h"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/pack.cuh"

namespace flbench::adamw {
namespace {

using gpu::Pack;

constexpr int THREADS = 256;
/// As many as fit in a launch's 4 KB of arguments.
constexpr int BATCH = 64;

template <class T>
struct Batch {
  Slot<T> slots[BATCH];
  unsigned first_blocks[BATCH];  ///< Ascending; past the grid for unused slots.
};

template <int N, class Step, class T>
__device__ void update(const Settings& settings, const Slot<T>& slot, int64_t index) {
  Pack<T, N> packs[Step::USED];
#pragma unroll
  for (int role = 0; role < Step::USED; ++role) {
    packs[role] = Pack<T, N>::load(slot.data[role] + index);
  }
  const Step step(settings, *slot.step);
  float results[Step::USED][N];
#pragma unroll
  for (int e = 0; e < N; ++e) {
    float values[Step::USED];
#pragma unroll
    for (int role = 0; role < Step::USED; ++role) values[role] = packs[role][e];
    step(values);
#pragma unroll
    for (int role = 0; role < Step::USED; ++role) results[role][e] = values[role];
  }
#pragma unroll
  for (int role = 0; role < Step::USED; ++role) {
    if (step.writes(role)) Pack<T, N>::round(results[role]).store(slot.data[role] + index);
  }
}

template <class T, bool AMSGRAD>
__global__ void __launch_bounds__(THREADS)
    step_batch(const Batch<T> batch, const Settings settings) {
  using MyStep = Step<gpu::Math<T>, AMSGRAD>;
  constexpr int N = gpu::PACK_SIZE<T>;
  if (settings.is_skipped()) return;
  int mine = 0;
#pragma unroll
  for (int half = BATCH / 2; half > 0; half /= 2) {
    if (batch.first_blocks[mine + half] <= blockIdx.x) mine += half;
  }
  const Slot<T> slot = batch.slots[mine];
  const int64_t first = int64_t{blockIdx.x - batch.first_blocks[mine]} * THREADS * N;
  const int64_t end = min(first + THREADS * N, slot.count);
  int misaligned = 0;
#pragma unroll
  for (int role = 0; role < MyStep::USED; ++role) misaligned |= gpu::misalignment(slot.data[role]);

  const int64_t packed = misaligned != 0 ? first : end / N * N;
  if (first + threadIdx.x * N < packed) update<N, MyStep>(settings, slot, first + threadIdx.x * N);
#pragma unroll 1
  for (int64_t index = packed + threadIdx.x; index < end; index += THREADS) {
    update<1, MyStep>(settings, slot, index);
  }
}

KernelResult step(const KernelCall& call) {
  return gpu::dispatch_float(call.outputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const auto kernel =
        call.outputs[MAX_SQUARE].data != nullptr ? step_batch<T, true> : step_batch<T, false>;
    KernelResult result = ran("");
    for (int next = 0; next < parameter_count(call) && result.code == KernelResult::Ran;) {
      Batch<T> batch{};
      int64_t blocks = 0;
      for (int i = 0; i < BATCH; ++i) {
        batch.first_blocks[i] = blocks;
        if (next == parameter_count(call)) continue;
        batch.slots[i] = Slot<T>::of(call, next++);
        blocks += gpu::ceil_div(batch.slots[i].count, THREADS * gpu::PACK_SIZE<T>);
      }
      result =
          gpu::launch(call, "multi_tensor_packed", kernel, blocks, THREADS, batch, Settings(call));
    }
    return result;
  });
}

FLBENCH_KERNEL("adamw", FLBENCH_GPU_PLATFORM, "optimized", step);

}  // namespace
}  // namespace flbench::adamw
