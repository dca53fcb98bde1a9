// SPDX-License-Identifier: Apache-2.0
// FlashAttention's backward, with every feature. The bound is the Mma's arithmetic. One kernel
// keeps queries and accumulates dq. A second keeps keys and accumulates dk and dv over all the
// heads of a GQA group. Each recomputes P from lse. That costs seven GEMMs where five would do, but
// needs no atomics, so the result is deterministic.
#pragma once

#include "ops_optimized/attention/gpu/general_forward.cuh"

namespace flbench::attention {

/// What the first kernel leaves for the second, for each query.
struct QueryStatistics {
  Normalizer* normalizers;
  float* deltas;  ///< The sum of dout * out.
};

template <int COUNT>
__device__ void find_cap_slopes(const float (&capped)[COUNT], const Logits& logits,
                                float (&slopes)[COUNT]) {
  if (logits.softcap == 0) return;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) slopes[i] = logits.cap_slope(capped[i]);
}

template <int COUNT>
__device__ void multiply_by_cap_slopes(float (&dscores)[COUNT], const Logits& logits,
                                       const float (&slopes)[COUNT]) {
  if (logits.softcap == 0) return;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) dscores[i] *= slopes[i];
}

/// Repeats the online softmax of a block's queries, and replaces the normalizers that are coarse.
template <class Mma>
__device__ void recompute_normalizers(Normalizer (&normalizers)[2], const Attention& p,
                                      const Sequence& s, int head, int query, int end,
                                      const SmemTile<Mma>& q, const SmemTile<Mma>& k) {
  constexpr int KEYS = Mma::BLOCK_N;
  OnlineSoftmax softmax;
  for (int h = 0; h < 2; ++h) softmax.add_sink(h, sink_of(p.logits, head));
  float no_acc[ACC_COLUMNS / 2] = {};
  for (int key = s.first_key(query); key < end; key += KEYS) {
    k.load(p.k, p.dtype, end - key, s.batch, head / p.group, s.k_row + key);
    wait_for_tiles();
    float scores[KEYS / 2];
    Mma::gemm_ss(scores, q, k);
    scale_and_cap(scores, p.scale, p.logits);
    apply_mask<false>(scores, p, s, head, query, key);
    softmax.update(scores, no_acc);
    __syncthreads();
  }
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float row_sum = Fragment::quad_sum(softmax.row_sum[h]);
    if (is_coarse(normalizers[h].row_max)) normalizers[h] = {softmax.row_max[h], log2f(row_sum)};
  }
}

/// That alone, for the Hopper backward. Most blocks have no coarse lse, and end at once.
template <class Mma>
__global__ void __launch_bounds__(MAX_THREADS)
    normalizers_kernel(const Attention p, Normalizer* results) {
  gpu::launch_dependents();
  const WorkTile work(p, Side::Queries, p.q.heads, 1);
  const Sequence& s = work.tile.sequence;
  const int query = work.tile.first;
  const auto place = [&](int half) {
    return p.place(s, work.head, min(query + Fragment::row(half), s.queries - 1));
  };
  Normalizer normalizers[] = {{p.lse[place(0)], 0}, {p.lse[place(1)], 0}};
  if (!__syncthreads_or(is_coarse(normalizers[0].row_max) || is_coarse(normalizers[1].row_max)))
    return;
  const auto q = SmemTile<Mma>::first(block_m(), p.q.width);
  q.load(p.q, p.dtype, s.queries - query, s.batch, work.head, query);
  recompute_normalizers(normalizers, p, s, work.head, query,
                        s.key_end(min(query + block_m(), s.queries) - 1), q,
                        q.next(Mma::BLOCK_N, p.k.width));
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    if (Fragment::column(0) == 0 && query + Fragment::row(h) < s.queries)
      results[place(h)] = normalizers[h];
  }
}

template <class Mma>
__global__ void __launch_bounds__(MAX_THREADS)
    dq_kernel(const Attention p, int parts, const QueryStatistics statistics) {
  constexpr int KEYS = Mma::BLOCK_N;
  const WorkTile work(p, Side::Queries, p.q.heads, parts);
  const Sequence& s = work.tile.sequence;
  const int query = work.tile.first;
  if (query >= s.queries) return;
  const int head = work.head;
  const int end = s.key_end(min(query + block_m(), s.queries) - 1);
  const auto q = SmemTile<Mma>::first(block_m(), p.q.width);
  const auto dout = q.next(block_m(), p.v.width);
  const auto k = dout.next(KEYS, p.k.width);
  const auto v = k.next(KEYS, p.v.width);
  q.load(p.q, p.dtype, s.queries - query, s.batch, head, s.q_row + query);
  dout.load(p.dout, p.dtype, s.queries - query, s.batch, head, s.q_row + query);
  wait_for_tiles();

  Normalizer normalizers[2];
  float delta[2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = min(query + Fragment::row(h), s.queries - 1);
    const int64_t offset = p.out.offset(s.batch, head, s.q_row + row);
    float sum = 0;
    for (int c = threadIdx.x % 4; c < p.v.width; c += 4) {
      sum += float(dout.data[(row - query) * dout.pitch + c]) *
             Mma::read(p.out.data, p.dtype, offset + c * p.out.channel_stride);
    }
    normalizers[h] = {p.lse[p.place(s, head, row)], 0};
    sum = Fragment::quad_sum(sum);
    delta[h] = normalizers[h].row_max == -INFINITY ? 0 : sum;
  }
  if (__syncthreads_or(is_coarse(normalizers[0].row_max) || is_coarse(normalizers[1].row_max)))
    recompute_normalizers(normalizers, p, s, head, query, end, q, k);
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = query + Fragment::row(h);
    if (work.column + Fragment::column(0) != 0 || row >= s.queries) continue;
    statistics.normalizers[p.place(s, head, row)] = normalizers[h];
    statistics.deltas[p.place(s, head, row)] = delta[h];
    if (p.dsinks != nullptr)
      p.dsinks[p.place(s, head, row)] =
          -normalizers[h].probability(sink_of(p.logits, head)) * delta[h];
  }

  // Each tile is loaded while the other is in use.
  const auto load = [&](const SmemTile<Mma>& tile, const Rows& source, int key) {
    if (key >= end) return gpu::async_copy::commit();
    tile.load(source, p.dtype, end - key, s.batch, head / p.group, s.k_row + key);
  };
  float acc[ACC_COLUMNS / 2] = {};
  load(v, p.v, s.first_key(query));
  for (int key = s.first_key(query); key < end; key += KEYS) {
    float scores[KEYS / 2], dscores[KEYS / 2];
    wait_for_tiles();
    load(k, p.k, key);
    Mma::gemm_ss(dscores, dout, v);
    wait_for_tiles();
    load(v, p.v, key + KEYS);
    Mma::gemm_ss(scores, q, k);
    float cap_slopes[KEYS / 2];
    scale_and_cap(scores, p.scale, p.logits);
    find_cap_slopes(scores, p.logits, cap_slopes);
    apply_mask<false>(scores, p, s, head, query, key);
    if (p.seed != nullptr)
      apply_dropout(dscores, dropout_mask<false, KEYS / 2>(p, s, head, query, key));
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      const int h = Fragment::half(i);
      dscores[i] = normalizers[h].probability(scores[i]) * (dscores[i] * p.dropout.gain - delta[h]);
    }
    if (p.dmask.data != nullptr && work.column == 0) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i) {
        const int row = query + Fragment::row(Fragment::half(i));
        const int column = key + Fragment::column(i);
        if (row < s.queries && column < end)
          write_any(p.dmask.data, p.mask_dtype, p.dmask.offset(s.batch, head, row) + column,
                    dscores[i]);
      }
    }
    multiply_by_cap_slopes(dscores, p.logits, cap_slopes);
    Mma::gemm_rs(acc, dscores, k.part(work.column));
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = query + Fragment::row(h);
    if (row >= s.queries) continue;
    write_row<Mma>(p.dq, p.dtype, p.dq.offset(s.batch, head, s.q_row + row), work.column, acc, h,
                   p.scale);
  }
}

template <class Mma>
__global__ void __launch_bounds__(MAX_THREADS)
    dkdv_kernel(const Attention p, int parts, const QueryStatistics statistics) {
  constexpr int QUERIES = Mma::BLOCK_N / 2;  // there are two accumulators to hold
  __shared__ Normalizer normalizers[QUERIES];
  __shared__ float delta[QUERIES];
  const WorkTile work(p, Side::Keys, p.k.heads, parts);
  const Sequence& s = work.tile.sequence;
  const int key = work.tile.first;
  if (key >= s.keys) return;
  const int end = s.query_end(min(key + block_m(), s.keys) - 1);
  const auto k = SmemTile<Mma>::first(block_m(), p.k.width);
  const auto v = k.next(block_m(), p.v.width);
  const auto q = v.next(QUERIES, p.q.width);
  const auto dout = q.next(QUERIES, p.v.width);
  k.load(p.k, p.dtype, s.keys - key, s.batch, work.head, s.k_row + key);
  v.load(p.v, p.dtype, s.keys - key, s.batch, work.head, s.k_row + key);
  wait_for_tiles();

  // Each tile is loaded while the other is in use.
  const int begin = s.first_query(key);
  float dk[ACC_COLUMNS / 2] = {}, dv[ACC_COLUMNS / 2] = {};
  for (int head = work.head * p.group; head < (work.head + 1) * p.group && begin < end; ++head) {
    q.load(p.q, p.dtype, end - begin, s.batch, head, s.q_row + begin);
    for (int query = begin; query < end; query += QUERIES) {
      const int own = query + threadIdx.x % QUERIES;
      const Normalizer own_normalizer =
          own < end ? statistics.normalizers[p.place(s, head, own)] : Normalizer{INFINITY, 0};
      const float own_delta = own < end ? statistics.deltas[p.place(s, head, own)] : 0;
      float probs[QUERIES / 2], dscores[QUERIES / 2];
      wait_for_tiles();
      dout.load(p.dout, p.dtype, end - query, s.batch, head, s.q_row + query);
      Mma::gemm_ss(probs, k, q);
      float cap_slopes[QUERIES / 2];
      scale_and_cap(probs, p.scale, p.logits);
      find_cap_slopes(probs, p.logits, cap_slopes);
      apply_mask<true>(probs, p, s, head, query, key);
      if (threadIdx.x < QUERIES) {
        normalizers[threadIdx.x] = own_normalizer;
        delta[threadIdx.x] = own_delta;
      }
      wait_for_tiles();
      Mma::gemm_ss(dscores, v, dout);
      const uint32_t kept =
          p.seed != nullptr ? dropout_mask<true, QUERIES / 2>(p, s, head, query, key) : ~0U;
      if (p.seed != nullptr) apply_dropout(dscores, kept);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i) {
        probs[i] = normalizers[Fragment::column(i)].probability(probs[i]);
        dscores[i] = probs[i] * (dscores[i] * p.dropout.gain - delta[Fragment::column(i)]);
      }
      if (p.seed != nullptr) apply_dropout(probs, kept);
      multiply_by_cap_slopes(dscores, p.logits, cap_slopes);
      Mma::gemm_rs(dk, dscores, q.part(work.column));
      __syncthreads();
      if (const int next = query + QUERIES; next < end)
        q.load(p.q, p.dtype, end - next, s.batch, head, s.q_row + next);
      Mma::gemm_rs(dv, probs, dout.part(work.column));
    }
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = key + Fragment::row(h);
    if (row >= s.keys) continue;
    write_row<Mma>(p.dk, p.dtype, p.dk.offset(s.batch, work.head, s.k_row + row), work.column, dk,
                   h, p.scale);
    write_row<Mma>(p.dv, p.dtype, p.dv.offset(s.batch, work.head, s.k_row + row), work.column, dv,
                   h, p.dropout.gain);
  }
}

template <class Mma>
KernelResult general_backward(const KernelCall& call, const char* name, const Attention& p) {
  const auto bytes = [&](int rows) {
    return SmemTile<Mma>::bytes(rows, p.q.width) + SmemTile<Mma>::bytes(rows, p.v.width);
  };
  const gpu::BlockShape by_queries = largest_block(
      dq_kernel<Mma>, MAX_THREADS, [&](int rows) { return bytes(rows + Mma::BLOCK_N); });
  const gpu::BlockShape by_keys = largest_block(
      dkdv_kernel<Mma>, MAX_THREADS, [&](int rows) { return bytes(rows + Mma::BLOCK_N / 2); });
  if (by_queries.threads.x == 0 || by_keys.threads.x == 0) return declined(TOO_WIDE);
  const int64_t queries = int64_t{p.batches} * p.q.heads * p.q.rows;
  auto* normalizers =
      static_cast<Normalizer*>(call.workspace((sizeof(Normalizer) + sizeof(float)) * queries));
  const QueryStatistics statistics{normalizers, reinterpret_cast<float*>(normalizers + queries)};
  int parts = tiles_in(p.q.width, ACC_COLUMNS);
  const KernelResult first = gpu::launch_shaped(
      call, name, dq_kernel<Mma>, WorkTile::blocks(p, Side::Queries, by_queries, p.q.heads, parts),
      by_queries, p, parts, statistics);
  if (first.code != KernelResult::Ran) return first;
  parts = std::max(parts, tiles_in(p.v.width, ACC_COLUMNS));
  return gpu::launch_shaped(call, name, dkdv_kernel<Mma>,
                            WorkTile::blocks(p, Side::Keys, by_keys, p.k.heads, parts), by_keys, p,
                            parts, statistics);
}

}  // namespace flbench::attention
