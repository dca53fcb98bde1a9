// SPDX-License-Identifier: Apache-2.0
// Flash-decoding (split-KV) against a paged KV cache, for any type and strides. Each query is
// taken alone. The bound is reading the cache, so each key
// is read once for all the query heads of its GQA group, which are packed as the rows of one GEMM.
// Splitting a sequence's keys among blocks lets even a small batch saturate the bandwidth. Each
// warp has one KV head, and always has keys or values in flight. A block's heads are neighbours in
// memory, and keep in step. A second kernel combines the splits.
#pragma once

#include "ops_optimized/attention/gpu/smem_tile.cuh"

namespace flbench::attention {

/// The partial results of each head and split: the unnormalized output, the maximum and the sum.
struct Splits {
  /// `token` counts the queries of all sequences.
  __device__ float* of(const Paged& p, int token, int head, int split) const {
    return data + ((int64_t{token} * p.q.heads + head) * count + split) * (p.v.width + 2);
  }

  float* data;
  int count, keys;
};

/// The most KV heads in one block.
constexpr int MAX_HEADS = 4;

template <class Mma>
__host__ __device__ int bytes_for_a_warp(const Paged& p) {
  constexpr int KEYS = Mma::BLOCK_N / 2;
  return SmemTile<Mma>::bytes(FLBENCH_GPU_LANES / LOGICAL_WARP * WARP_ROWS + KEYS, p.q.width) +
         SmemTile<Mma>::bytes(KEYS, p.v.width) + 2 * KEYS * sizeof(int64_t);
}

template <class Mma>
__global__ void __launch_bounds__(MAX_HEADS* FLBENCH_GPU_LANES)
    split_kv_kernel(const Paged p, const Splits splits, int parts) {
  constexpr int KEYS = Mma::BLOCK_N / 2;
  gpu::launch_dependents();
  // Blocks that run together read the same pages.
  int index = blockIdx.x;
  const auto next = [&](int count) {
    const int own = index % count;
    index /= count;
    return own;
  };
  const int column = next(parts) * ACC_COLUMNS;
  const int first_row = next(tiles_in(p.group, block_m())) * block_m();
  const int key_head = next(p.k.heads / blockDim.y) * blockDim.y + threadIdx.y;
  const int split = next(splits.count);
  const int token = index;
  const int query = next(p.q.rows);
  const int batch = index;
  const int begin = p.first_key(batch, query) + split * splits.keys;
  const int end = min(p.key_end(batch, query), begin + splits.keys);
  if (begin >= end) return;

  const int head = key_head * p.group + first_row;
  const auto q = SmemTile<Mma>::first(block_m(), p.q.width, threadIdx.y * bytes_for_a_warp<Mma>(p));
  const auto k = q.next(KEYS, p.k.width);
  const auto v = k.next(KEYS, p.v.width);
  // Each thread looks up one key's page, a step ahead of the loads that need it.
  auto* offsets = reinterpret_cast<int64_t(*)[KEYS]>(v.next(0, 0).data);
  const auto own_key = [&](int key) { return min(key + int(threadIdx.x), end - 1); };
  const auto load_keys = [&](int key, int page) {
    if (threadIdx.x < KEYS) {
      offsets[0][threadIdx.x] = p.k.offset(page, key_head, own_key(key) % p.k.rows);
      offsets[1][threadIdx.x] = p.v.offset(page, key_head, own_key(key) % p.k.rows);
    }
    __syncthreads();
    k.load(p.k, p.dtype, end - key, [&](int r) { return offsets[0][r]; });
  };
  q.load(p.q, p.dtype, p.group - first_row,
         [&](int r) { return p.q.offset(batch, head + r, query); });
  load_keys(begin, p.page_of(batch, own_key(begin)));

  OnlineSoftmax softmax;
  float acc[ACC_COLUMNS / 2] = {};
  for (int key = begin; key < end; key += KEYS) {
    const int next_page = p.page_of(batch, own_key(key + KEYS));
    v.load(p.v, p.dtype, end - key, [&](int r) { return offsets[1][r]; });
    wait_for_tiles<1>();
    float scores[KEYS / 2];
    Mma::gemm_ss(scores, q, k);
    key + KEYS < end ? load_keys(key + KEYS, next_page) : gpu::async_copy::commit();
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i)
      scores[i] =
          key + Fragment::column(i) < end ? p.logits.capped(scores[i] * p.scale) : -INFINITY;
    softmax.update(scores, acc);
    wait_for_tiles<1>();
    Mma::gemm_rs(acc, scores, v.part(column));
    __syncthreads();
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float row_sum = Fragment::quad_sum(softmax.row_sum[h]);
    if (first_row + Fragment::row(h) >= p.group) continue;
    float* result = splits.of(p, token, head + Fragment::row(h), split);
#pragma unroll
    for (int i = 0; i < ACC_COLUMNS / 2; ++i) {
      if (Fragment::half(i) == h && column + Fragment::column(i) < p.v.width)
        result[column + Fragment::column(i)] = acc[i];
    }
    if (column + Fragment::column(0) > 0) continue;
    result[p.v.width] = softmax.row_max[h];
    result[p.v.width + 1] = row_sum;
  }
}

/// A block for each query and head, and a thread for each channel.
template <class Mma>
__global__ void combine_kernel(const Paged p, const Splits splits) {
  const int token = blockIdx.x / p.q.heads;
  const int batch = token / p.q.rows, query = token % p.q.rows;
  const int head = blockIdx.x % p.q.heads;
  const int count = tiles_in(p.key_end(batch, query) - p.first_key(batch, query), splits.keys);
  const int width = p.v.width;
  gpu::grid_dependency_wait();
  const float sink = sink_of(p.logits, head);
  float row_max = fmaxf(sink, -FLT_MAX), row_sum = gpu::Math<float>::exp(sink - row_max), out = 0;
  constexpr int UNROLL = 8;
  for (int first = 0; first < count; first += UNROLL) {
    float split_max[UNROLL], split_sum[UNROLL], split_out[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      const float* result = splits.of(p, token, head, min(first + i, count - 1));
      split_max[i] = result[width];
      split_sum[i] = result[width + 1];
      split_out[i] = result[threadIdx.x];
    }
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) {
      const float new_max = fmaxf(row_max, split_max[i]);
      const float correction = gpu::Math<float>::exp(row_max - new_max);
      const float own = first + i < count ? gpu::Math<float>::exp(split_max[i] - new_max) : 0;
      row_sum = correction * row_sum + own * split_sum[i];
      out = correction * out + own * split_out[i];
      row_max = new_max;
    }
  }
  Mma::write(p.out.data, p.dtype, p.out.offset(batch, head, query) + threadIdx.x,
             row_sum == 0 ? 0 : out / row_sum);
}

template <class Mma>
KernelResult decode(const KernelCall& call, const char* name, const Paged& p) {
  constexpr int KEYS = Mma::BLOCK_N / 2;
  constexpr int ROWS = FLBENCH_GPU_LANES / LOGICAL_WARP * WARP_ROWS;
  constexpr int WAVES = 2;  // of blocks, so that uneven sequences even out
  constexpr int MIN_STEPS = 4;
  int heads = MAX_HEADS;
  while (heads > 1 &&
         (p.k.heads % heads != 0 || heads * bytes_for_a_warp<Mma>(p) > gpu::shared_bytes_limit()))
    heads /= 2;
  const gpu::BlockShape shape{dim3(FLBENCH_GPU_LANES, heads), heads * bytes_for_a_warp<Mma>(p)};
  const int64_t resident =
      gpu::capacity(reinterpret_cast<const void*>(split_kv_kernel<Mma>), shape);
  if (resident == 0) return declined(TOO_WIDE);
  const int parts = tiles_in(p.v.width, ACC_COLUMNS);
  const int64_t tokens = int64_t{p.batches} * p.q.rows;
  const int64_t each = tokens * (p.k.heads / heads) * tiles_in(p.group, ROWS) * parts;
  const int most = std::min(p.most_keys(), p.left + 1);
  const int wanted = std::max<int64_t>(1, WAVES * resident / each);
  const int keys = KEYS * std::max(MIN_STEPS, tiles_in(tiles_in(most, KEYS), wanted));
  Splits splits{nullptr, tiles_in(most, keys), keys};
  splits.data = static_cast<float*>(
      call.workspace(sizeof(float) * tokens * p.q.heads * splits.count * (p.v.width + 2)));
  const KernelResult first = gpu::launch_shaped(call, name, split_kv_kernel<Mma>,
                                                each * splits.count, shape, p, splits, parts);
  if (first.code != KernelResult::Ran) return first;
  return gpu::launch_shaped(call, name, combine_kernel<Mma>, tokens * p.q.heads,
                            {dim3(p.v.width), 0, 1, gpu::has_clusters(call)}, p, splits);
}

}  // namespace flbench::attention
