// SPDX-License-Identifier: Apache-2.0
// The forward pass with every feature. The bound is the Engine's arithmetic. A block keeps a tile
// of queries, and visits only the keys that they see. Scores stay in registers. Values arrive while
// the scores are formed, and the next keys while the values are added.
#pragma once

#include "ops_optimized/attention/gpu/sheet.cuh"

namespace flbench::attention {

/// Scales the products of some queries and keys, adds the mask, and hides what is not seen.
/// `IS_TRANSPOSED` if the block's rows are the keys.
template <bool IS_TRANSPOSED, int COUNT>
__device__ void make_scores(float (&scores)[COUNT], const Attention& p, const Sequence& s, int head,
                            int query, int key) {
  const int down = kept_rows();
  const bool is_whole = IS_TRANSPOSED ? s.sees_all(query, 2 * COUNT, key, down)
                                      : s.sees_all(query, down, key, 2 * COUNT);
#pragma unroll
  for (float& score : scores) score *= p.scale;
  const auto query_of = [&](int i) {
    return query + (IS_TRANSPOSED ? Fragment::column(i) : Fragment::row(Fragment::half(i)));
  };
  const auto key_of = [&](int i) {
    return key + (IS_TRANSPOSED ? Fragment::row(Fragment::half(i)) : Fragment::column(i));
  };
  // With no branch between them, the mask's loads are all on their way at once.
  const auto add_mask = [&](auto* mask, auto bias) {
    mask += p.mask.offset(s.batch, head, 0);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] += bias(mask[min(query_of(i), s.queries - 1) * p.mask.row_stride +
                             min(key_of(i), s.keys - 1) * p.mask.channel_stride]);
    }
  };
  const bool has_mask = p.mask.data != nullptr;
  if (has_mask && p.mask_dtype == DType::Bool) {
    add_mask(static_cast<const uint8_t*>(p.mask.data),
             [](uint8_t keeps) { return keeps != 0 ? 0 : -INFINITY; });
  } else if (has_mask && p.mask_dtype == DType::F32) {
    add_mask(static_cast<const float*>(p.mask.data), [](float bias) { return bias; });
  } else if (has_mask) {
    add_mask(static_cast<const uint16_t*>(p.mask.data), [&](uint16_t bits) {
      return read_any(&bits, p.dtype == DType::F16 ? DType::F16 : DType::BF16, 0);
    });
  }
  if (is_whole) return;
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    scores[i] = s.sees(query_of(i), key_of(i)) ? scores[i] : -INFINITY;
}

/// Bit i is set if dropout keeps the weight of scores[i].
template <bool IS_TRANSPOSED, int COUNT>
__device__ uint32_t kept_weights(const Attention& p, const Sequence& s, int head, int query,
                                 int key) {
  const int64_t seed = *p.seed;
  uint32_t kept = 0;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const int row = Fragment::row(Fragment::half(i));
    const float factor = p.dropout.factor(
        seed, p.plane(s, head), s.q_row + query + (IS_TRANSPOSED ? Fragment::column(i) : row),
        key + (IS_TRANSPOSED ? row : Fragment::column(i)));
    kept |= factor > 0 ? 1U << i : 0;
  }
  return kept;
}

template <int COUNT>
__device__ void drop(float (&weights)[COUNT], uint32_t kept) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) weights[i] = (kept >> i & 1) != 0 ? weights[i] : 0;
}

/// What one block of a grid over tiles works on. Its columns are the quickest to change, then its
/// slot, then its head.
struct Share {
  __device__ Share(const Attention& p, Side side, int heads, int parts) {
    const Slots slots{side, kept_rows()};
    const int count = slots.count(p);
    const int index = blockIdx.x / parts;
    // Under a causal mask, the longest come first.
    const int slot = side == Side::Queries ? count - 1 - index % count : index % count;
    tile = slots.tile(p, index / count / heads, slot);
    head = index / count % heads;
    column = blockIdx.x % parts * COLUMNS;
  }

  static int64_t blocks(const Attention& p, Side side, const gpu::BlockShape& shape, int heads,
                        int parts) {
    const Slots slots{side, static_cast<int>(shape.threads.x) / CREW * CREW_ROWS};
    return int64_t{slots.count(p)} * p.batches * heads * parts;
  }

  Tile tile;
  int head, column;
};

template <class Engine>
__global__ void __launch_bounds__(MAX_THREADS) attend(const Attention p, int parts) {
  constexpr int KEYS = Engine::STREAMED;
  const Share share(p, Side::Queries, p.q.heads, parts);
  const Sequence& s = share.tile.sequence;
  const int query = share.tile.first;
  if (query >= s.queries) return;
  const int key_head = share.head / p.group;
  const int begin = s.first_key(query);
  const int end = s.key_end(min(query + kept_rows(), s.queries) - 1);
  const auto q = Sheet<Engine>::first(kept_rows(), p.q.width);
  const auto k = q.next(KEYS, p.k.width);
  const auto v = k.next(KEYS, p.v.width);
  q.load(p.q, p.dtype, s.queries - query, s.batch, share.head, s.q_row + query);
  k.load(p.k, p.dtype, end - begin, s.batch, key_head, s.k_row + begin);

  RunningSoftmax softmax;
  float sums[COLUMNS / 2] = {};
  await_sheets();
  for (int key = begin; key < end; key += KEYS) {
    v.load(p.v, p.dtype, end - key, s.batch, key_head, s.k_row + key);
    float scores[KEYS / 2];
    Engine::dots(scores, q, k);
    make_scores<false>(scores, p, s, share.head, query, key);
    softmax.advance(scores, sums);
    if (p.seed != nullptr)
      drop(scores, kept_weights<false, KEYS / 2>(p, s, share.head, query, key));
    await_sheets();
    if (key + KEYS < end)
      k.load(p.k, p.dtype, end - key - KEYS, s.batch, key_head, s.k_row + key + KEYS);
    Engine::add(sums, scores, v.part(share.column));
    await_sheets();
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float total = Fragment::row_sum(softmax.total[h]);
    const int row = query + Fragment::row(h);
    if (row >= s.queries) continue;
    write_row<Engine>(p.out, p.dtype, p.out.offset(s.batch, share.head, s.q_row + row),
                      share.column, sums, h, total == 0 ? 0 : p.dropout.gain / total);
    if (share.column + Fragment::column(0) == 0)
      p.lse[p.place(s, share.head, row)] = softmax.peak[h] + logf(total);
  }
}

template <class Engine>
KernelResult general_forward(const KernelCall& call, const char* name, const Attention& p) {
  using Plain = Sheet<Engine>;
  const gpu::BlockShape shape = largest_block(attend<Engine>, MAX_THREADS, [&](int rows) {
    return Plain::bytes(rows + Engine::STREAMED, p.q.width) +
           Plain::bytes(Engine::STREAMED, p.v.width);
  });
  if (shape.threads.x == 0) return declined(TOO_WIDE);
  const int parts = tiles_in(p.v.width, COLUMNS);
  return gpu::launch_shaped(call, name, attend<Engine>,
                            Share::blocks(p, Side::Queries, shape, p.q.heads, parts), shape, p,
                            parts);
}

}  // namespace flbench::attention
