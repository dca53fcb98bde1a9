// SPDX-License-Identifier: Apache-2.0
// Decoding against a paged cache. The bound is reading the cache, so each key is read once, for all
// the heads of its group, which are the rows of one product. A sequence's keys are cut into
// stretches, so that even a small batch draws the whole bandwidth. Each warp has one key head, and
// always has keys or values on their way. A block's heads are neighbours in memory, and keep in
// step. A second kernel merges the stretches.
#pragma once

#include "ops_optimized/attention/gpu/sheet.cuh"

namespace flbench::attention {

/// For each head and stretch: the weighted sum of its values, then its peak and its total weight.
struct Stretches {
  __device__ float* of(const Paged& p, int batch, int head, int stretch) const {
    return data + ((int64_t{batch} * p.q.heads + head) * count + stretch) * (p.v.width + 2);
  }

  float* data;
  int count, keys;
};

/// Key heads for one block.
constexpr int MOST_HEADS = 4;

template <class Engine>
__host__ __device__ int bytes_for_a_warp(const Paged& p) {
  constexpr int KEYS = Engine::STREAMED / 2;
  return Sheet<Engine>::bytes(FLBENCH_GPU_LANES / CREW * CREW_ROWS + KEYS, p.q.width) +
         Sheet<Engine>::bytes(KEYS, p.v.width) + 2 * KEYS * sizeof(int64_t);
}

template <class Engine>
__global__ void __launch_bounds__(MOST_HEADS* FLBENCH_GPU_LANES)
    attend_to_stretch(const Paged p, const Stretches stretches, int parts) {
  constexpr int KEYS = Engine::STREAMED / 2;
  gpu::let_follower_start();
  // Blocks that run together read the same pages.
  int index = blockIdx.x;
  const auto next = [&](int count) {
    const int own = index % count;
    index /= count;
    return own;
  };
  const int column = next(parts) * COLUMNS;
  const int first_row = next(tiles_in(p.group, kept_rows())) * kept_rows();
  const int key_head = next(p.k.heads / blockDim.y) * blockDim.y + threadIdx.y;
  const int stretch = next(stretches.count);
  const int batch = index;
  const int begin = p.first_key(batch) + stretch * stretches.keys;
  const int end = min(p.key_end(batch), begin + stretches.keys);
  if (begin >= end) return;

  const int head = key_head * p.group + first_row;
  const auto q =
      Sheet<Engine>::first(kept_rows(), p.q.width, threadIdx.y * bytes_for_a_warp<Engine>(p));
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
  q.load(p.q, p.dtype, p.group - first_row, [&](int r) { return p.q.offset(batch, head + r, 0); });
  load_keys(begin, p.page_of(batch, own_key(begin)));

  RunningSoftmax softmax;
  float sums[COLUMNS / 2] = {};
  for (int key = begin; key < end; key += KEYS) {
    const int next_page = p.page_of(batch, own_key(key + KEYS));
    v.load(p.v, p.dtype, end - key, [&](int r) { return offsets[1][r]; });
    await_sheets<1>();
    float scores[KEYS / 2];
    Engine::dots(scores, q, k);
    key + KEYS < end ? load_keys(key + KEYS, next_page) : gpu::async_copy::commit();
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i)
      scores[i] = key + Fragment::column(i) < end ? scores[i] * p.scale : -INFINITY;
    softmax.advance(scores, sums);
    await_sheets<1>();
    Engine::add(sums, scores, v.part(column));
    __syncthreads();
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float total = Fragment::row_sum(softmax.total[h]);
    if (first_row + Fragment::row(h) >= p.group) continue;
    float* result = stretches.of(p, batch, head + Fragment::row(h), stretch);
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; ++i) {
      if (Fragment::half(i) == h && column + Fragment::column(i) < p.v.width)
        result[column + Fragment::column(i)] = sums[i];
    }
    if (column + Fragment::column(0) > 0) continue;
    result[p.v.width] = softmax.peak[h];
    result[p.v.width + 1] = total;
  }
}

/// A block for each sequence and head, and a thread for each channel.
template <class Engine>
__global__ void merge_stretches(const Paged p, const Stretches stretches) {
  const int batch = blockIdx.x / p.q.heads;
  const int head = blockIdx.x % p.q.heads;
  const int count = tiles_in(p.key_end(batch) - p.first_key(batch), stretches.keys);
  const int width = p.v.width;
  gpu::wait_for_leader();
  float peak = -FLT_MAX, total = 0, sum = 0;
  constexpr int AT_ONCE = 8;
  for (int first = 0; first < count; first += AT_ONCE) {
    float peaks[AT_ONCE], totals[AT_ONCE], sums[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const float* result = stretches.of(p, batch, head, min(first + i, count - 1));
      peaks[i] = result[width];
      totals[i] = result[width + 1];
      sums[i] = result[threadIdx.x];
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const float highest = fmaxf(peak, peaks[i]);
      const float before = gpu::Math<float>::exp(peak - highest);
      const float own = first + i < count ? gpu::Math<float>::exp(peaks[i] - highest) : 0;
      total = before * total + own * totals[i];
      sum = before * sum + own * sums[i];
      peak = highest;
    }
  }
  Engine::write(p.out.data, p.dtype, p.out.offset(batch, head, 0) + threadIdx.x,
                total == 0 ? 0 : sum / total);
}

template <class Engine>
KernelResult decode(const KernelCall& call, const char* name, const Paged& p) {
  constexpr int KEYS = Engine::STREAMED / 2;
  constexpr int ROWS = FLBENCH_GPU_LANES / CREW * CREW_ROWS;
  constexpr int ROUNDS = 2;  // of blocks, so that uneven sequences even out
  constexpr int LEAST_STEPS = 4;
  int heads = MOST_HEADS;
  while (heads > 1 && (p.k.heads % heads != 0 ||
                       heads * bytes_for_a_warp<Engine>(p) > gpu::shared_bytes_limit()))
    heads /= 2;
  const gpu::BlockShape shape{dim3(FLBENCH_GPU_LANES, heads), heads * bytes_for_a_warp<Engine>(p)};
  const int64_t room =
      gpu::capacity(reinterpret_cast<const void*>(attend_to_stretch<Engine>), shape);
  if (room == 0) return declined(TOO_WIDE);
  const int parts = tiles_in(p.v.width, COLUMNS);
  const int64_t each = int64_t{p.batches} * (p.k.heads / heads) * tiles_in(p.group, ROWS) * parts;
  const int most = std::min(p.most_keys(), p.left + 1);
  const int wanted = std::max<int64_t>(1, ROUNDS * room / each);
  const int keys = KEYS * std::max(LEAST_STEPS, tiles_in(tiles_in(most, KEYS), wanted));
  Stretches stretches{nullptr, tiles_in(most, keys), keys};
  stretches.data = static_cast<float*>(
      call.workspace(sizeof(float) * p.batches * p.q.heads * stretches.count * (p.v.width + 2)));
  const KernelResult first = gpu::launch_shaped(call, name, attend_to_stretch<Engine>,
                                                each * stretches.count, shape, p, stretches, parts);
  if (first.code != KernelResult::Ran) return first;
  return gpu::launch_shaped(call, name, merge_stretches<Engine>, int64_t{p.batches} * p.q.heads,
                            {dim3(p.v.width), 0, 1, gpu::has_clusters(call)}, p, stretches);
}

}  // namespace flbench::attention
