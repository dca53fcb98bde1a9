// SPDX-License-Identifier: Apache-2.0
// Plans the split-KV kernel's launch, and combines its splits in a second kernel.
#include <algorithm>

#include "ops_optimized/attention/gpu/decode/main_loop.cuh"
#include "ops_optimized/attention/gpu/tma_layout.cuh"

namespace flbench::attention {
namespace split_kv {
namespace {

constexpr int MAX_COMBINE_THREADS = 512;
/// The splits that one thread loads at once.
constexpr int COMBINE_UNROLL = 8;

/// A block takes one row. Its threads have four channels each along x, and divide the splits along
/// y.
template <class T>
__global__ void __launch_bounds__(MAX_COMBINE_THREADS)
    combine_kernel(const __grid_constant__ Problem p, const __grid_constant__ Plan plan) {
  __shared__ float4 sums[MAX_COMBINE_THREADS];
  __shared__ RowTotal totals[MAX_COMBINE_THREADS];
  const int row = blockIdx.x % p.rows();
  const int key_head = blockIdx.x / p.rows() % p.k.heads;
  const int batch = blockIdx.x / p.rows() / p.k.heads;
  const int column = 4 * threadIdx.x;
  gpu::grid_dependency_wait();
  const SplitRange splits =
      plan.ranges != nullptr ? plan.ranges[batch] : SplitRange{batch * plan.splits, plan.splits};
  if (splits.count == 1) return;
  Merged merged;
  for (int first = threadIdx.y; first < splits.count; first += COMBINE_UNROLL * blockDim.y) {
    float2 parts[COMBINE_UNROLL];
    float4 fours[COMBINE_UNROLL];
#pragma unroll
    for (int i = 0; i < COMBINE_UNROLL; ++i) {
      const int split = splits.first + min(first + i * int(blockDim.y), splits.count - 1);
      const float* partial = plan.partial(p, split, key_head, row);
      parts[i] = reinterpret_cast<const float2&>(partial[p.v.width]);
      fours[i] = reinterpret_cast<const float4&>(partial[column]);
    }
#pragma unroll
    for (int i = 0; i < COMBINE_UNROLL; ++i) {
      if (first + i * blockDim.y < splits.count) merged.add({parts[i].x, parts[i].y}, fours[i]);
    }
  }
  if (blockDim.y > 1) {
    sums[threadIdx.y * blockDim.x + threadIdx.x] = merged.sums;
    if (threadIdx.x == 0) totals[threadIdx.y] = merged.total;
    __syncthreads();
    if (threadIdx.y > 0) return;
    for (int y = 1; y < blockDim.y; ++y) merged.add(totals[y], sums[y * blockDim.x + threadIdx.x]);
  }
  write_result<T>(p, batch, key_head, row, column, merged.total, merged.sums);
}

template <class T, int HEAD_DIM>
int capacity_of(int warps, int cluster) {
  return gpu::capacity(reinterpret_cast<const void*>(split_kv_kernel<T, HEAD_DIM>),
                       {dim3(warps * LANES), SharedStorage<HEAD_DIM>::bytes(warps), cluster});
}

struct Estimate {
  int splits;
  bool is_clustered;
  double us;
};

/// The splits for each sequence that take least time with blocks of so many `warps`. A wave of
/// blocks is bound by the card's bandwidth, or by the instructions of a warp's step.
template <class T, int HEAD_DIM>
Estimate best_splits(const Problem& p, const Plan& plan, int warps, int resident,
                     bool may_cluster) {
  constexpr double LOAD_US = 0.3, SLICE_US = HEAD_DIM == 256 ? 1.3 : 0.7, BLOCK_US = 1.5;
  constexpr double CLUSTER_US = 1.2, COMBINE_US = 2.5;
  constexpr int MOST_CLUSTERED_KEYS = 4096;
  const int keys = p.seen_keys(p.most_keys), in_step = warps * slice_for(HEAD_DIM);
  const int64_t tiles = int64_t{p.batches} * p.k.heads * plan.row_tiles;
  const double key_us =
      2.0 * (p.k.width + p.v.width) / plan.row_tiles / (0.9 * gpu::memory_bytes_per_us());
  const auto estimate = [&](int splits) -> Estimate {
    const int own = tiles_in(keys, splits);
    const double steps_us = tiles_in(own, in_step) * (LOAD_US + SLICE_US * plan.row_warps);
    // The last step follows the last load, and the two bounds do not overlap perfectly.
    const auto wave = [&](int blocks) {
      return blocks == 0
                 ? 0
                 : BLOCK_US + std::max(blocks * key_us * own + SLICE_US, steps_us) + steps_us / 16;
    };
    // Clusters are placed unevenly, and cannot fill the card. They pay only in a brief kernel.
    const bool is_clustered = may_cluster && splits > 1 && splits <= MAX_CLUSTER &&
                              keys <= MOST_CLUSTERED_KEYS && tiles * splits <= resident &&
                              tiles <= capacity_of<T, HEAD_DIM>(warps, splits);
    return {splits, is_clustered,
            tiles * splits / resident * wave(resident) + wave(tiles * splits % resident) +
                (splits == 1    ? 0
                 : is_clustered ? CLUSTER_US
                                : COMBINE_US)};
  };
  // A large block has its SM to itself, so nothing would hide the start of a second wave.
  const int few = warps == MIN_WARPS && tiles < 8 * resident ? 8 : 1;
  const int most =
      std::min<int64_t>(tiles_in(keys, in_step), std::max<int64_t>(resident / tiles, few));
  Estimate best = estimate(1);
  for (int splits = 2; splits <= most; splits += 1 + splits / 32) {
    if (const Estimate own = estimate(splits); own.us < best.us) best = own;
  }
  return best;
}

TensorMaps maps_of(const KernelCall& call, const Problem& p) {
  const int pages = p.is_paged() ? p.pages : p.batches;
  if (!gpu::hopper::is_usable(call) || (p.is_paged() ? p.k.rows % GRAIN != 0 : p.k.rows < GRAIN) ||
      !suits_tma(p.k, pages) || !suits_tma(p.v, pages))
    return {};
  const auto map = [&](const Rows& cache) {
    return gpu::hopper::batched_tensor_map(layout_of(cache), pages, cache.batch_stride, GRAIN);
  };
  return {map(p.k), map(p.v), true};
}

template <class T, int HEAD_DIM>
KernelResult start(const KernelCall& call, const Problem& p) {
  /// Sequences that are no longer are not worth a second kernel for the sake of balance.
  constexpr int SHORT = 1024;
  /// Each block reads all the lengths, so there must not be too many.
  constexpr int MOST_BALANCED = 1024;
  constexpr const char* NAME = "split_kv_packed";
  const bool is_dependent = gpu::has_clusters(call);
  Plan plan{};
  plan.row_warps = gpu::power_of_two_from(tiles_in(p.rows(), WARP_ROWS), MIN_WARPS);
  plan.row_tiles = tiles_in(p.rows(), plan.row_warps * WARP_ROWS);
  const bool is_balanced = p.is_paged() && p.batches > 1 && p.batches <= MOST_BALANCED &&
                           plan.row_tiles == 1 && p.seen_keys(p.most_keys) > SHORT;
  double least_us = INFINITY;
  for (const int warps : {MIN_WARPS, MAX_WARPS}) {
    const int resident = capacity_of<T, HEAD_DIM>(warps, 1);
    const bool is_one_wave =
        !is_balanced && int64_t{p.batches} * p.k.heads * plan.row_tiles <= resident;
    if (resident == 0 || (warps > MIN_WARPS && !is_one_wave)) continue;
    const Estimate own =
        best_splits<T, HEAD_DIM>(p, plan, warps, resident, is_dependent && !is_balanced);
    if (own.us > least_us) continue;
    least_us = own.us;
    plan.warps = warps;
    plan.splits = own.splits;
    plan.is_clustered = own.is_clustered;
  }
  if (plan.warps == 0) return declined("a block does not fit this card");
  const gpu::BlockShape shape{dim3(plan.warps * LANES), SharedStorage<HEAD_DIM>::bytes(plan.warps),
                              plan.is_clustered ? int{plan.splits} : 1, is_dependent};
  // Rounding gives each sequence at most one more.
  const int64_t splits = int64_t{plan.splits + is_balanced} * p.batches;
  if (splits > p.batches && !plan.is_clustered) {
    const int64_t floats = splits * p.k.heads * p.rows() * Plan::pitch(p);
    plan.partials = static_cast<float*>(
        call.workspace(sizeof(float) * floats + sizeof(SplitRange) * p.batches));
    if (is_balanced) plan.ranges = reinterpret_cast<SplitRange*>(plan.partials + floats);
  }
  const KernelResult result =
      gpu::launch_shaped(call, NAME, split_kv_kernel<T, HEAD_DIM>,
                         splits * p.k.heads * plan.row_tiles, shape, maps_of(call, p), p, plan);
  if (result.code != KernelResult::Ran || plan.partials == nullptr) return result;
  const int along = p.v.width / 4;
  const int down = std::min(tiles_in(plan.splits, COMBINE_UNROLL), MAX_COMBINE_THREADS / along);
  return gpu::launch_shaped(call, NAME, combine_kernel<T>,
                            int64_t{p.batches} * p.k.heads * p.rows(),
                            {dim3(along, down), 0, 1, is_dependent}, p, plan);
}

KernelResult run(const KernelCall& call, const Problem& p, DType dtype) {
  if (dtype == DType::F32 || !gpu::mma::is_usable(call))
    return declined("needs Ampere or later, and 16-bit operands");
  if (!p.q.is_aligned || !p.k.is_aligned || !p.v.is_aligned || !p.out.is_aligned)
    return declined("needs rows that are aligned to 16 bytes");
  if (!(p.scale > 0) || p.logits.softcap > MAX_FAST_SOFTCAP)
    return declined("takes a positive scale, and a softcap of up to 256");
  const auto with_type = [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const int widest = std::max(p.k.width, p.v.width);
    return widest <= 64    ? start<T, 64>(call, p)
           : widest <= 128 ? start<T, 128>(call, p)
                           : start<T, 256>(call, p);
  };
  return dtype == DType::F16 ? with_type(TypeTag<__half>{}) : with_type(TypeTag<__nv_bfloat16>{});
}

}  // namespace
}  // namespace split_kv

KernelResult split_kv_forward(const KernelCall& call, const Attention& p) {
  constexpr int FEW = 16, MOST = 128, LONG = 1024;
  // With more queries it still wins where whole tiles would leave most of the card idle.
  const bool is_starved = p.q.rows <= MOST && p.k.rows >= LONG &&
                          int64_t{p.batches} * p.q.heads * 3 <= call.device->processors;
  if (p.is_packed() || p.seed != nullptr || (p.q.rows > FEW && !is_starved))
    return declined("takes a few dense queries, with no dropout");
  return split_kv::run(call, split_kv::Problem(p), p.dtype);
}

KernelResult split_kv_decode(const KernelCall& call, const Paged& p) {
  return split_kv::run(call, split_kv::Problem(p), p.dtype);
}

}  // namespace flbench::attention
