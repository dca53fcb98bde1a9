// SPDX-License-Identifier: Apache-2.0
// The backward pass with every feature. The bound is the Engine's arithmetic. One kernel keeps
// queries and sums dq; a second keeps keys and sums dk and dv, over all the heads of a group. Each
// forms the weights anew from lse. That costs seven products where five would do, and in return
// nothing is added atomically, so the result is the same in every run.
#pragma once

#include "ops_optimized/attention/gpu/general_forward.cuh"

namespace flbench::attention {

/// A query's log-sum-exp in two parts, so that a large peak cannot swamp the logarithm. The saved
/// lse serves as the peak unless it is_coarse().
struct alignas(8) Normalizer {
  /// A query that sees nothing has weights of zero, and so no gradient.
  __device__ float weight_of(float score) const {
    constexpr float LOG2_OF_E = 1.4426950408889634F;
    const float exponent = fmaf(score - peak, LOG2_OF_E, -log2_total);
    return score == -INFINITY ? 0 : gpu::Math<float>::exp2_in_range(exponent);
  }

  float peak, log2_total;
};

/// What the first kernel leaves for the second, for each query.
struct QueryStatistics {
  Normalizer* normalizers;
  float* deltas;  ///< The sum of dout * out.
};

/// Takes the online softmax of a block's queries again, and replaces the normalizers that are
/// coarse.
template <class Engine>
__device__ void refine(Normalizer (&normalizers)[2], const Attention& p, const Sequence& s,
                       int head, int query, int end, const Sheet<Engine>& q,
                       const Sheet<Engine>& k) {
  constexpr int KEYS = Engine::STREAMED;
  RunningSoftmax softmax;
  float no_sums[COLUMNS / 2] = {};
  for (int key = s.first_key(query); key < end; key += KEYS) {
    k.load(p.k, p.dtype, end - key, s.batch, head / p.group, s.k_row + key);
    await_sheets();
    float scores[KEYS / 2];
    Engine::dots(scores, q, k);
    make_scores<false>(scores, p, s, head, query, key);
    softmax.advance(scores, no_sums);
    __syncthreads();
  }
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float total = Fragment::row_sum(softmax.total[h]);
    if (is_coarse(normalizers[h].peak)) normalizers[h] = {softmax.peak[h], log2f(total)};
  }
}

template <class Engine>
__global__ void __launch_bounds__(MAX_THREADS)
    query_gradients(const Attention p, int parts, const QueryStatistics statistics) {
  constexpr int KEYS = Engine::STREAMED;
  const Share share(p, Side::Queries, p.q.heads, parts);
  const Sequence& s = share.tile.sequence;
  const int query = share.tile.first;
  if (query >= s.queries) return;
  const int head = share.head;
  const int end = s.key_end(min(query + kept_rows(), s.queries) - 1);
  const auto q = Sheet<Engine>::first(kept_rows(), p.q.width);
  const auto dout = q.next(kept_rows(), p.v.width);
  const auto k = dout.next(KEYS, p.k.width);
  const auto v = k.next(KEYS, p.v.width);
  q.load(p.q, p.dtype, s.queries - query, s.batch, head, s.q_row + query);
  dout.load(p.dout, p.dtype, s.queries - query, s.batch, head, s.q_row + query);
  await_sheets();

  Normalizer normalizers[2];
  float delta[2];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = min(query + Fragment::row(h), s.queries - 1);
    const int64_t offset = p.out.offset(s.batch, head, s.q_row + row);
    float sum = 0;
    for (int c = threadIdx.x % 4; c < p.v.width; c += 4) {
      sum += float(dout.data[(row - query) * dout.pitch + c]) *
             Engine::read(p.out.data, p.dtype, offset + c * p.out.channel_stride);
    }
    normalizers[h] = {p.lse[p.place(s, head, row)], 0};
    sum = Fragment::row_sum(sum);
    delta[h] = normalizers[h].peak == -INFINITY ? 0 : sum;
  }
  if (__syncthreads_or(is_coarse(normalizers[0].peak) || is_coarse(normalizers[1].peak)))
    refine(normalizers, p, s, head, query, end, q, k);
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = query + Fragment::row(h);
    if (share.column + Fragment::column(0) != 0 || row >= s.queries) continue;
    statistics.normalizers[p.place(s, head, row)] = normalizers[h];
    statistics.deltas[p.place(s, head, row)] = delta[h];
  }

  // Each sheet arrives while the other is in use.
  const auto load = [&](const Sheet<Engine>& sheet, const Rows& source, int key) {
    if (key >= end) return gpu::async_copy::commit();
    sheet.load(source, p.dtype, end - key, s.batch, head / p.group, s.k_row + key);
  };
  float sums[COLUMNS / 2] = {};
  load(v, p.v, s.first_key(query));
  for (int key = s.first_key(query); key < end; key += KEYS) {
    float scores[KEYS / 2], slopes[KEYS / 2];
    await_sheets();
    load(k, p.k, key);
    Engine::dots(slopes, dout, v);
    await_sheets();
    load(v, p.v, key + KEYS);
    Engine::dots(scores, q, k);
    make_scores<false>(scores, p, s, head, query, key);
    if (p.seed != nullptr) drop(slopes, kept_weights<false, KEYS / 2>(p, s, head, query, key));
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      const int h = Fragment::half(i);
      slopes[i] = normalizers[h].weight_of(scores[i]) * (slopes[i] * p.dropout.gain - delta[h]);
    }
    if (p.dmask.data != nullptr && share.column == 0) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i) {
        const int row = query + Fragment::row(Fragment::half(i));
        const int column = key + Fragment::column(i);
        if (row < s.queries && column < end)
          write_any(p.dmask.data, p.mask_dtype, p.dmask.offset(s.batch, head, row) + column,
                    slopes[i]);
      }
    }
    Engine::add(sums, slopes, k.part(share.column));
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = query + Fragment::row(h);
    if (row >= s.queries) continue;
    write_row<Engine>(p.dq, p.dtype, p.dq.offset(s.batch, head, s.q_row + row), share.column, sums,
                      h, p.scale);
  }
}

template <class Engine>
__global__ void __launch_bounds__(MAX_THREADS)
    key_gradients(const Attention p, int parts, const QueryStatistics statistics) {
  constexpr int QUERIES = Engine::STREAMED / 2;  // there are two sets of sums to hold
  __shared__ Normalizer normalizers[QUERIES];
  __shared__ float delta[QUERIES];
  const Share share(p, Side::Keys, p.k.heads, parts);
  const Sequence& s = share.tile.sequence;
  const int key = share.tile.first;
  if (key >= s.keys) return;
  const int end = s.query_end(min(key + kept_rows(), s.keys) - 1);
  const auto k = Sheet<Engine>::first(kept_rows(), p.k.width);
  const auto v = k.next(kept_rows(), p.v.width);
  const auto q = v.next(QUERIES, p.q.width);
  const auto dout = q.next(QUERIES, p.v.width);
  k.load(p.k, p.dtype, s.keys - key, s.batch, share.head, s.k_row + key);
  v.load(p.v, p.dtype, s.keys - key, s.batch, share.head, s.k_row + key);
  await_sheets();

  // Each sheet arrives while the other is in use.
  const int begin = s.first_query(key);
  float dk[COLUMNS / 2] = {}, dv[COLUMNS / 2] = {};
  for (int head = share.head * p.group; head < (share.head + 1) * p.group && begin < end; ++head) {
    q.load(p.q, p.dtype, end - begin, s.batch, head, s.q_row + begin);
    for (int query = begin; query < end; query += QUERIES) {
      const int own = query + threadIdx.x % QUERIES;
      const Normalizer own_normalizer =
          own < end ? statistics.normalizers[p.place(s, head, own)] : Normalizer{INFINITY, 0};
      const float own_delta = own < end ? statistics.deltas[p.place(s, head, own)] : 0;
      float weights[QUERIES / 2], slopes[QUERIES / 2];
      await_sheets();
      dout.load(p.dout, p.dtype, end - query, s.batch, head, s.q_row + query);
      Engine::dots(weights, k, q);
      make_scores<true>(weights, p, s, head, query, key);
      if (threadIdx.x < QUERIES) {
        normalizers[threadIdx.x] = own_normalizer;
        delta[threadIdx.x] = own_delta;
      }
      await_sheets();
      Engine::dots(slopes, v, dout);
      const uint32_t kept =
          p.seed != nullptr ? kept_weights<true, QUERIES / 2>(p, s, head, query, key) : ~0U;
      if (p.seed != nullptr) drop(slopes, kept);
#pragma unroll
      for (int i = 0; i < QUERIES / 2; ++i) {
        weights[i] = normalizers[Fragment::column(i)].weight_of(weights[i]);
        slopes[i] = weights[i] * (slopes[i] * p.dropout.gain - delta[Fragment::column(i)]);
      }
      if (p.seed != nullptr) drop(weights, kept);
      Engine::add(dk, slopes, q.part(share.column));
      __syncthreads();
      if (const int next = query + QUERIES; next < end)
        q.load(p.q, p.dtype, end - next, s.batch, head, s.q_row + next);
      Engine::add(dv, weights, dout.part(share.column));
    }
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = key + Fragment::row(h);
    if (row >= s.keys) continue;
    write_row<Engine>(p.dk, p.dtype, p.dk.offset(s.batch, share.head, s.k_row + row), share.column,
                      dk, h, p.scale);
    write_row<Engine>(p.dv, p.dtype, p.dv.offset(s.batch, share.head, s.k_row + row), share.column,
                      dv, h, p.dropout.gain);
  }
}

template <class Engine>
KernelResult general_backward(const KernelCall& call, const char* name, const Attention& p) {
  const auto bytes = [&](int rows) {
    return Sheet<Engine>::bytes(rows, p.q.width) + Sheet<Engine>::bytes(rows, p.v.width);
  };
  const gpu::BlockShape by_queries =
      largest_block(query_gradients<Engine>, MAX_THREADS,
                    [&](int kept) { return bytes(kept + Engine::STREAMED); });
  const gpu::BlockShape by_keys = largest_block(key_gradients<Engine>, MAX_THREADS, [&](int kept) {
    return bytes(kept + Engine::STREAMED / 2);
  });
  if (by_queries.threads.x == 0 || by_keys.threads.x == 0) return declined(TOO_WIDE);
  const int64_t queries = int64_t{p.batches} * p.q.heads * p.q.rows;
  auto* normalizers =
      static_cast<Normalizer*>(call.workspace((sizeof(Normalizer) + sizeof(float)) * queries));
  const QueryStatistics statistics{normalizers, reinterpret_cast<float*>(normalizers + queries)};
  int parts = tiles_in(p.q.width, COLUMNS);
  const KernelResult first =
      gpu::launch_shaped(call, name, query_gradients<Engine>,
                         Share::blocks(p, Side::Queries, by_queries, p.q.heads, parts), by_queries,
                         p, parts, statistics);
  if (first.code != KernelResult::Ran) return first;
  parts = std::max(parts, tiles_in(p.v.width, COLUMNS));
  return gpu::launch_shaped(call, name, key_gradients<Engine>,
                            Share::blocks(p, Side::Keys, by_keys, p.k.heads, parts), by_keys, p,
                            parts, statistics);
}

}  // namespace flbench::attention
