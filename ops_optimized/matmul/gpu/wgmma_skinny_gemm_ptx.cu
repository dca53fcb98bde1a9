// SPDX-License-Identifier: Apache-2.0
// Skinny GEMM on Hopper, for up to 64 rows, as in decoding. The bound is the bandwidth at which b,
// the weight, is read. The operands are swapped: 64 columns of b are wgmma's M, and the rows of a
// are its N. In each block a producer thread keeps a deep TMA pipeline full. Where N alone gives
// too few blocks, split-K adds more, and a second kernel reduces their fp32 partial sums in a fixed
// order.
#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/matmul/activation.h"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/tma_operands.cuh"

namespace flbench::matmul {
namespace {

using namespace hopper;

/// Bytes of b in flight for each SM. Fewer leave the memory idle, and more make it slower.
constexpr int BYTES_IN_FLIGHT = 84 << 10;
constexpr int MIN_STAGES = 4;
constexpr int MAX_STAGES = 16;
constexpr int REDUCE_THREADS = 256;

struct TensorMaps {
  CUtensorMap a, b, up;
};

/// Blocks count through the columns, then the splits, then b and up.
struct Plan {
  int columns, tiles;
  int splits, split_steps;
  int stages;
  bool is_streamed;  ///< Whether b's loads are marked evict_first.
  float* partials;   ///< [b and up, splits, m, n], or null if no reduction follows.
};

template <class T>
__device__ void epilogue(const Product& p, int row, int column, float sum, float up) {
  p.out_row<T>(0, row)[column] =
      T(activated<gpu::Math<T>>(p.activation, p.affine<T>(sum, 0, row, column), up));
}

template <class T, int ROWS, bool B_K_MAJOR>
__global__ void __launch_bounds__(2 * WARPGROUP + LANES)
    skinny_gemm_kernel(const __grid_constant__ TensorMaps maps, const __grid_constant__ Product p,
                       const Plan plan) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  const int stage_bytes = (plan.columns + ROWS) * SWIZZLE_BYTES;
  const int warps = plan.columns / 16;
  const int part = blockIdx.x / plan.tiles;
  const CUtensorMap& weight = part < plan.splits ? maps.b : maps.up;
  if (threadIdx.x == warps * LANES) {
    prefetch_tensor_map(weight);
    prefetch_tensor_map(maps.a);
  }
  Pipeline pipeline(reinterpret_cast<Pipeline::Barriers*>(memory + plan.stages * stage_bytes),
                    plan.stages, warps, 1);
  gpu::launch_dependents();
  const int warp = __shfl_sync(~0U, threadIdx.x / LANES, 0);
  const int first_column = blockIdx.x % plan.tiles * plan.columns;
  const int begin = part % plan.splits * plan.split_steps * 64;
  const int end = min(begin + plan.split_steps * 64, static_cast<int>(p.k));
  if (warp == warps) {
    for (int k = begin; k < end && threadIdx.x % LANES == 0; k += 64, pipeline.advance()) {
      char* stage = memory + pipeline.stage() * stage_bytes;
      Mbarrier& full = pipeline.producer_acquire(stage_bytes);
      load_operand_tile<B_K_MAJOR>(stage, weight, 0, first_column, plan.columns, k, full, 1,
                                   plan.is_streamed);
      load_operand_tile<true>(stage + plan.columns * SWIZZLE_BYTES, maps.a, 0, 0, ROWS, k, full);
    }
    return;
  }
  float acc[ROWS / 2];
  for (int k = begin; k < end; k += 64, pipeline.advance()) {
    const char* stage = memory + pipeline.stage() * stage_bytes;
    pipeline.consumer_wait();
    wgmma_k_tile<T, B_K_MAJOR, true>(acc, stage + warp / 4 * BOX64_BYTES,
                                     stage + plan.columns * SWIZZLE_BYTES, k > begin);
    wgmma_commit_and_wait<0>();
    pipeline.consumer_release(pipeline.stage());
  }
  wgmma_wait(acc);
  const int lane = threadIdx.x % LANES;
  const auto each_element = [&](auto body) {
#pragma unroll
    for (int i = 0; i < ROWS / 2; ++i) {
      const int row = i / 4 * 8 + lane % 4 * 2 + i % 2;
      const int column = first_column + warp * 16 + lane / 4 + i / 2 % 2 * 8;
      if (row < p.m && column < p.n) body(row, column, acc[i]);
    }
  };
  if (plan.partials != nullptr) {
    each_element([&](int row, int column, float sum) {
      plan.partials[(part * p.m + row) * p.n + column] = sum;
    });
    return;
  }
  // The epilogue goes in passes, so that no load waits behind a store.
  if (p.addend != nullptr || p.alpha != 1) {
    each_element([&](int row, int column, float& sum) { sum = p.affine<T>(sum, 0, row, column); });
  }
  with_activation<gpu::Math<T>>(p.activation, [&](auto op) {
    if constexpr (decltype(op)::INPUTS == 1)
      each_element([&](int, int, float& sum) { op(&sum, &sum); });
  });
  each_element([&](int row, int column, float sum) { p.out_row<T>(0, row)[column] = T(sum); });
#endif
}

template <class T>
__global__ void __launch_bounds__(REDUCE_THREADS) split_k_reduce(const Product p, const Plan plan) {
  const int64_t count = p.m * p.n;
  const int64_t index = int64_t{blockIdx.x} * REDUCE_THREADS + threadIdx.x;
  const int row = index / p.n;
  gpu::grid_dependency_wait();
  if (index >= count) return;
  float sum = 0;
  float up = 0;
#pragma unroll 4
  for (int split = 0; split < plan.splits; ++split) {
    sum += plan.partials[split * count + index];
    if (p.is_gated()) up += plan.partials[(plan.splits + split) * count + index];
  }
  epilogue<T>(p, row, index - row * p.n, sum, up);
}

template <class T, int ROWS, bool B_K_MAJOR>
KernelResult start(const KernelCall& call, const Product& p, const Layouts& layouts, int columns,
                   int splits) {
  const int steps = gpu::ceil_div(p.k, 64);
  Plan plan{};
  plan.columns = columns;
  plan.tiles = gpu::ceil_div(p.n, columns);
  plan.split_steps = gpu::ceil_div(steps, splits);
  plan.splits = gpu::ceil_div(steps, plan.split_steps);
  const int parts = plan.splits * (p.is_gated() ? 2 : 1);
  const int64_t blocks = int64_t{plan.tiles} * parts;
  if (parts > 1)
    plan.partials = static_cast<float*>(call.workspace(parts * p.m * p.n * sizeof(float)));

  const int blocks_per_sm =
      std::min<int64_t>(gpu::ceil_div(blocks, call.device->processors), 4 * 64 / columns);
  const int stage_bytes = (columns + ROWS) * SWIZZLE_BYTES + sizeof(Pipeline::Barriers);
  const int64_t resident = std::min<int64_t>(blocks, blocks_per_sm * call.device->processors);
  const int wanted =
      BYTES_IN_FLIGHT * call.device->processors / (resident * columns * SWIZZLE_BYTES);
  plan.stages = std::min((gpu::shared_bytes_limit() / blocks_per_sm - BOX_ALIGNMENT) / stage_bytes,
                         std::clamp(wanted, MIN_STAGES, MAX_STAGES));
  // Beyond this size, evict_first slows the reads by more than sparing L2's other lines gains.
  plan.is_streamed = p.n * p.k * int64_t{sizeof(T)} <= 4 * call.device->cache_bytes;
  const auto kernel = skinny_gemm_kernel<T, ROWS, B_K_MAJOR>;
  const gpu::BlockShape shape{unsigned(2 * columns + LANES), plan.stages * stage_bytes};
  if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) == 0)
    return declined("a block does not fit this card");
  const TensorMaps maps{layouts.a.map(ROWS), layouts.b.map(columns), layouts.up.map(columns)};
  const KernelResult result =
      gpu::launch_shaped(call, plan.splits > 1 ? "wgmma_few_rows_split" : "wgmma_few_rows", kernel,
                         blocks, shape, maps, p, plan);
  if (result.code != KernelResult::Ran || parts == 1) return result;
  return gpu::launch_shaped(call, result.text, split_k_reduce<T>,
                            gpu::ceil_div(p.m * p.n, REDUCE_THREADS), {REDUCE_THREADS, 0, 1, true},
                            p, plan);
}

}  // namespace

KernelResult wgmma_skinny_gemm(const KernelCall& call, const Product& p, int columns, int splits) {
  if (p.m > SKINNY_M || p.batches > 1 || p.ends != nullptr)
    return declined("needs one matrix of up to 64 rows");
  const std::optional<Layouts> layouts = Layouts::of(call, p);
  if (!layouts) return declined(NEEDS_HOPPER);
  if (layouts->a.element_bytes != 2 || !layouts->a.is_k_major)
    return declined("needs a 16-bit, K-major first operand");
  return with_flag(call.inputs[0].dtype == DType::F16, [&](auto is_half) {
    using T = std::conditional_t<decltype(is_half)::value, __half, __nv_bfloat16>;
    return with_flag(layouts->b.is_k_major, [&](auto k_major) {
      constexpr bool K_MAJOR = decltype(k_major)::value;
      const auto run = p.m <= 8    ? start<T, 8, K_MAJOR>
                       : p.m <= 16 ? start<T, 16, K_MAJOR>
                       : p.m <= 32 ? start<T, 32, K_MAJOR>
                                   : start<T, 64, K_MAJOR>;
      return run(call, p, *layouts, columns, splits);
    });
  });
}

}  // namespace flbench::matmul
