// SPDX-License-Identifier: Apache-2.0
// Flash-decoding (split-KV) on mma.sync. The bound is reading K and V, so each key is read once for
// all the queries and heads of its tile, and the next keys load while these are in use.
// With few rows the warps divide a stage's keys, and merge their results at the end.
#pragma once

#include "ops_optimized/attention/gpu/decode/epilogue.cuh"
#include "ops_optimized/attention/gpu/decode/loader.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/tma_tile.cuh"

namespace flbench::attention::split_kv {
namespace {

/// With more, fewer blocks would share an SM, and memory would be read less efficiently.
constexpr int STAGES = 2;

/// A block has room for its own warps alone.
template <int HEAD_DIM>
struct SharedStorage {
  static int bytes(int warps) {
    return offsetof(SharedStorage, slices) + warps * sizeof(slices[0]);
  }

  gpu::hopper::Mbarrier full[MAX_WARPS][STAGES];
  union alignas(gpu::hopper::BOX_ALIGNMENT) {
    SharedSlice<HEAD_DIM> slices[MAX_WARPS][STAGES];
    ResultRow<HEAD_DIM> results[MAX_WARPS * WARP_ROWS];
  };
};

#if FLBENCH_GPU_MMA

/// The sequence that a block works on, and its split. `splits.count` is 0 for a spare block.
struct Assignment {
  int batch, length;
  SplitRange splits;
};

/// Gives each sequence splits in proportion to its length, and at least one.
__device__ inline Assignment assign_by_length(const Problem& p, const Plan& plan, int split) {
  constexpr int MIN_SPLIT = 128;
  float total = 0;
#pragma unroll 4
  for (int batch = lane(); batch < p.batches; batch += LANES)
    total += p.seen_keys(p.lengths[batch]);
  for (int distance = 1; distance < LANES; distance *= 2)
    total += __shfl_xor_sync(~0U, total, distance);
  const float per_key = float(plan.splits * p.batches) / fmaxf(total, 1);
  for (int base = 0, before = 0; base < p.batches; base += LANES) {
    const int length = base + lane() < p.batches ? p.lengths[base + lane()] : 0;
    const int keys = p.seen_keys(length);
    // A sequence that is a little under the mean gets the mean's splits.
    const int count =
        max(1, min(min(int(keys * per_key + 0.25F), keys / MIN_SPLIT), plan.splits * p.batches));
    int end = count;
    for (int distance = 1; distance < LANES; distance *= 2) {
      const int lower = __shfl_up_sync(~0U, end, distance);
      end += lane() >= distance ? lower : 0;
    }
    end += before;
    if (const uint32_t later = __ballot_sync(~0U, split < end && base + lane() < p.batches)) {
      const int owner = __ffs(later) - 1;
      return {base + owner,
              __shfl_sync(~0U, length, owner),
              {__shfl_sync(~0U, end - count, owner), __shfl_sync(~0U, count, owner)}};
    }
    before = __shfl_sync(~0U, end, LANES - 1);
  }
  return {};
}

/// Narrows a range of keys to those that a mask, which the heads share, does not hide at its ends.
__device__ inline void trim(const Problem& p, int batch, int& begin, int& end) {
  const auto is_any_seen = [&](int first) {
    const int64_t key = clamped(first + threadIdx.x, begin, end - 1);
    bool is_seen = false;
#pragma unroll 1
    for (int query = 0; query < (p.mask.row_stride == 0 ? 1 : p.q.rows); ++query) {
      is_seen |= bias_at<__half, __nv_bfloat16>(
                     p.mask.data, p.mask_dtype,
                     p.mask.offset(batch, 0, query) + key * p.mask.channel_stride) != -INFINITY;
    }
    return __syncthreads_or(is_seen) != 0;
  };
  while (begin < end && !is_any_seen(begin)) begin += blockDim.x;
  while (begin < end && !is_any_seen(end - blockDim.x)) end -= blockDim.x;
}

/// A warp's 16 rows, which take a slice of keys at a time.
template <class T, int HEAD_DIM>
class WarpRows {
 public:
  __device__ explicit WarpRows(const Problem& p) : p_(p) {}

  __device__ void load(const Sequence& s, int key_head, int first_row, int end) {
    const Problem& p = p_;
    last_key_ = s.keys - 1;
    first_whole_ = s.first_key(s.queries - 1);
    last_whole_ = min(s.key_end(first_row / p.group), end) - SLICE;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = min(first_row + Slice::row(2 * h), p.rows() - 1);
      const int query = row / p.group, head = key_head * p.group + row - query * p.group;
      first_key_[h] = s.first_key(query);
      key_end_[h] = min(s.key_end(query), end);
      mask_offset_[h] = p.mask.offset(s.batch, head, query);
      const T* q = p.q.at<T>(s.batch, head, query) + Slice::column(0);
#pragma unroll
      for (int c = 0; c < HEAD_DIM; c += 8)
        q_[c / 16][c / 8 % 2 * 2 + h] =
            c < p.q.width ? *reinterpret_cast<const uint32_t*>(q + c) : 0;
    }
  }

  /// `key` is the slice's first.
  __device__ void add(SharedSlice<HEAD_DIM>& slice, int key) {
    // For a short slice, two accumulators halve the chain of dependent MMAs.
    float scores[Slice::COUNT] = {}, more[Slice::COUNT] = {}, biases[Slice::COUNT];
    if (has_mask()) read_mask(key, biases);
#pragma unroll
    for (int c = 0; c < HEAD_DIM; c += 16) {
#pragma unroll
      for (int n = 0; n < SLICE; n += 16) {
        uint32_t b[4];
        SharedTile<T, true>{slice.k[c / 64]}.from(n).load_b_fragment(0, c % 64, b);
        float* sums = (c % 32 == 0 || SLICE > 16 ? scores : more) + n / 2;
        gpu::mma::m16n8k16<T>(sums, q_[c / 16], b[0], b[1]);
        gpu::mma::m16n8k16<T>(sums + 4, q_[c / 16], b[2], b[3]);
      }
    }
#pragma unroll
    for (int i = 0; i < Slice::COUNT && SLICE == 16; ++i) scores[i] += more[i];
    const float softcap = p_.logits.softcap;
    if (softcap > 0) squash(scores, p_.scale, softcap);
    const float unit = softcap > 0 ? softcap : p_.scale;
    if (has_mask()) {
#pragma unroll
      for (int i = 0; i < Slice::COUNT; ++i) scores[i] = fmaf(scores[i], unit, biases[i]);
    }
    if (__any_sync(~0U, key < first_whole_ || key > last_whole_)) {
#pragma unroll
      for (int i = 0; i < Slice::COUNT; ++i) {
        const int own = key + Slice::column(i);
        if (own < first_key_[half_of(i)] || own >= key_end_[half_of(i)]) scores[i] = -INFINITY;
      }
    }
    if (softmax_.update(scores, unit, has_mask())) softmax_.rescale(out_.values);
#pragma unroll
    for (int n = 0; n < SLICE; n += 16) {
      uint32_t probs[4];
      to_a_operand<T>(reinterpret_cast<float(&)[8]>(scores[n / 2]), probs);
#pragma unroll
      for (int c = 0; c < HEAD_DIM; c += 16) {
        uint32_t b[4];
        SharedTile<T, false>{slice.v[c / 64] + n * gpu::hopper::SWIZZLE_BYTES}.load_b_fragment(
            c % 64, 0, b);
        gpu::mma::m16n8k16<T>(out_.values + c / 2, probs, b[0], b[1]);
        gpu::mma::m16n8k16<T>(out_.values + c / 2 + 4, probs, b[2], b[3]);
      }
    }
  }

  __device__ void write(ResultRow<HEAD_DIM>* results) const {
#pragma unroll
    for (int i = 0; i < out_.COUNT; i += 2) {
      reinterpret_cast<float2&>(results[out_.row(i)].sums[out_.column(i)]) = {out_.values[i],
                                                                              out_.values[i + 1]};
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const RowTotal total = softmax_.total(h, has_mask());
      if (lane() % 4 == 0) results[out_.row(2 * h)].total = total;
    }
  }

 private:
  static constexpr int SLICE = slice_for(HEAD_DIM);
  using Slice = Accumulator<SLICE>;

  __device__ bool has_mask() const { return p_.mask.data != nullptr; }

  /// With no branch between them, the loads are all in flight at once.
  __device__ void read_mask(int key, float (&biases)[Slice::COUNT]) const {
    const auto read = [&](DType dtype) {
#pragma unroll
      for (int i = 0; i < Slice::COUNT; ++i) {
        const int64_t own = min(key + Slice::column(i), last_key_);
        biases[i] = bias_at<T, T>(p_.mask.data, dtype,
                                  mask_offset_[half_of(i)] + own * p_.mask.channel_stride);
      }
    };
    p_.mask_dtype == DType::Bool  ? read(DType::Bool)
    : p_.mask_dtype == DType::F32 ? read(DType::F32)
                                  : read(DType::F16);
  }

  const Problem& p_;
  int last_key_;
  int first_whole_, last_whole_;  ///< Every row sees all of a slice that starts within these.
  int first_key_[2], key_end_[2];
  int64_t mask_offset_[2];
  uint32_t q_[HEAD_DIM / 16][4];
  LazyOnlineSoftmax softmax_;
  Accumulator<HEAD_DIM> out_ = {};
};

#endif

/// Along the grid, the row tile changes fastest, then the key head, so that blocks which run
/// together read the same pages.
template <class T, int HEAD_DIM>
__global__ void __launch_bounds__(MAX_WARPS* LANES, 1)
    split_kv_kernel(const __grid_constant__ TensorMaps maps, const __grid_constant__ Problem p,
                    const __grid_constant__ Plan plan) {
#if FLBENCH_GPU_MMA
  extern __shared__ __align__(gpu::hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<SharedStorage<HEAD_DIM>*>(memory);
  const int warp = __shfl_sync(~0U, threadIdx.x / LANES, 0);
#if FLBENCH_GPU_WGMMA
  if (maps.are_used && lane() < STAGES) {
    if (warp < 2) gpu::hopper::prefetch_tensor_map((&maps.k)[warp]);
    shared.full[warp][lane()].init(1);
    gpu::hopper::fence_proxy_async();
  }
#endif
  int index = blockIdx.x;
  const auto next = [&](const Divisor& count) {
    const int whole = index;
    index = whole / count;
    return whole - index * count;
  };
  const int rank = plan.is_clustered ? next(plan.splits) : 0;
  const int first_row = next(plan.row_tiles) * plan.row_warps * WARP_ROWS;
  const int rows = min(p.rows() - first_row, plan.row_warps * WARP_ROWS);
  const int key_head = next(p.key_heads);
  const int split = plan.is_clustered ? index * plan.splits + rank : index;
  gpu::grid_dependency_wait();
  gpu::launch_dependents();
  Assignment own;
  if (plan.ranges != nullptr) {
    own = assign_by_length(p, plan, split);
    if (own.splits.count == 0) return;
    if (threadIdx.x + first_row + key_head == 0 && split == own.splits.first)
      plan.ranges[own.batch] = own.splits;
  } else {
    const int batch = split / plan.splits;
    own = {
        batch, p.is_paged() ? p.lengths[batch] : p.most_keys, {batch * plan.splits, plan.splits}};
  }
  const Sequence s = p.sequence(own.batch, own.length);
  if (s.keys != own.length && threadIdx.x == 0) refuse_length(own.length, p.most_keys);
  const int first_key = s.first_key(first_row / p.group);
  const int key_end = s.key_end((first_row + rows - 1) / p.group);
  // The splits are whole grains, and the first few have one more than the others.
  const int origin = first_key / GRAIN * GRAIN;
  const int grains = tiles_in(key_end - origin, GRAIN);
  const int each = plan.ranges != nullptr ? grains / own.splits.count : grains / plan.splits;
  const auto start_of = [&](int part) {
    return origin + (each * part + min(part, grains - each * own.splits.count)) * GRAIN;
  };
  int begin = start_of(split - own.splits.first);
  int end = min(key_end, start_of(split - own.splits.first + 1));
  if (p.mask.data != nullptr && (p.mask.head_stride == 0 || p.q.heads == 1))
    trim(p, s.batch, begin, end);

  Loader<T, HEAD_DIM> loader(p, maps, s.batch, key_head, begin, first_key, end);
  WarpRows<T, HEAD_DIM> own_rows(p);
  const int own_row = (warp & (plan.row_warps - 1)) * WARP_ROWS;
  // The warps that divide the rows take each other's slices. A warp that has all the rows waits for
  // no other.
  const int first_slice = warp & -plan.row_warps;
  constexpr int SLICE = slice_for(HEAD_DIM);
  const int stride = plan.warps * SLICE;
  // Step -1 only fills the pipeline.
  for (int step = -1, key = begin - stride; key < end; ++step, key += stride) {
    gpu::async_copy::wait<0>();
    plan.row_warps == 1 ? __syncwarp() : __syncthreads();
    loader.load(shared.slices[warp][~step & 1], shared.full[warp][~step & 1]);
    if (step < 0) {
      own_rows.load(s, key_head, first_row + own_row, end);
      continue;
    }
#pragma unroll 1
    for (int i = first_slice; i < first_slice + plan.row_warps && key + i * SLICE < end; ++i) {
#if FLBENCH_GPU_WGMMA
      if (loader.uses_tma()) shared.full[i][step & 1].wait(step >> 1 & 1);
#endif
      if (own_row < rows) own_rows.add(shared.slices[i][step & 1], key + i * SLICE);
    }
  }

  gpu::async_copy::wait<0>();
  __syncthreads();
  own_rows.write(shared.results + warp * WARP_ROWS);
  __syncthreads();
  Epilogue<T, HEAD_DIM>{p, plan, s.batch, key_head, first_row, rows, shared.results}.run(
      split, own.splits);
#endif
}

}  // namespace
}  // namespace flbench::attention::split_kv
