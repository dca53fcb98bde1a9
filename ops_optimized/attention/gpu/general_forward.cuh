// SPDX-License-Identifier: Apache-2.0
// FlashAttention-2's forward, with every feature. The bound is the Mma's arithmetic. A block keeps
// a tile of queries, its warps divide the rows, and its main loop visits only the keys that they
// see. Scores stay in registers, under an online softmax. cp.async loads V during Q K', and the
// next K during P V.
#pragma once

#include "ops_optimized/attention/gpu/smem_tile.cuh"

namespace flbench::attention {

/// Scales a tile of Q K', and applies any softcap.
template <int COUNT>
__device__ void scale_and_cap(float (&scores)[COUNT], float scale, const Logits& logits) {
#pragma unroll
  for (float& score : scores) score *= scale;
  if (logits.softcap == 0) return;
#pragma unroll
  for (float& score : scores) score = logits.capped(score);
}

/// Adds the mask, and sets the scores of unseen keys to -inf. `IS_TRANSPOSED` says that the block's
/// rows are the keys.
template <bool IS_TRANSPOSED, int COUNT>
__device__ void apply_mask(float (&scores)[COUNT], const Attention& p, const Sequence& s, int head,
                           int query, int key) {
  const int rows = block_m();
  const bool is_unmasked = IS_TRANSPOSED ? s.sees_all(query, 2 * COUNT, key, rows)
                                         : s.sees_all(query, rows, key, 2 * COUNT);
  const auto query_of = [&](int i) {
    return query + (IS_TRANSPOSED ? Fragment::column(i) : Fragment::row(Fragment::half(i)));
  };
  const auto key_of = [&](int i) {
    return key + (IS_TRANSPOSED ? Fragment::row(Fragment::half(i)) : Fragment::column(i));
  };
  // With no branch between them, the mask's loads are all in flight at once.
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
  if (is_unmasked) return;
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    scores[i] = s.sees(query_of(i), key_of(i)) ? scores[i] : -INFINITY;
}

/// Bit i is set if dropout keeps the probability of scores[i].
template <bool IS_TRANSPOSED, int COUNT>
__device__ uint32_t dropout_mask(const Attention& p, const Sequence& s, int head, int query,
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
__device__ void apply_dropout(float (&probs)[COUNT], uint32_t kept) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) probs[i] = (kept >> i & 1) != 0 ? probs[i] : 0;
}

/// What one block works on. Along the grid, its columns change fastest, then its slot, then its
/// head.
struct WorkTile {
  __device__ WorkTile(const Attention& p, Side side, int heads, int parts) {
    const TileSlots slots{side, block_m()};
    const int count = slots.count(p);
    const int index = blockIdx.x / parts;
    // Under a causal mask, the longest come first.
    const int slot = side == Side::Queries ? count - 1 - index % count : index % count;
    tile = slots.tile(p, index / count / heads, slot);
    head = index / count % heads;
    column = blockIdx.x % parts * ACC_COLUMNS;
  }

  static int64_t blocks(const Attention& p, Side side, const gpu::BlockShape& shape, int heads,
                        int parts) {
    const TileSlots slots{side, static_cast<int>(shape.threads.x) / LOGICAL_WARP * WARP_ROWS};
    return int64_t{slots.count(p)} * p.batches * heads * parts;
  }

  Tile tile;
  int head, column;
};

template <class Mma>
__global__ void __launch_bounds__(MAX_THREADS) flash_forward_kernel(const Attention p, int parts) {
  constexpr int KEYS = Mma::BLOCK_N;
  const WorkTile work(p, Side::Queries, p.q.heads, parts);
  const Sequence& s = work.tile.sequence;
  const int query = work.tile.first;
  if (query >= s.queries) return;
  const int key_head = work.head / p.group;
  const int begin = s.first_key(query);
  const int end = s.key_end(min(query + block_m(), s.queries) - 1);
  const auto q = SmemTile<Mma>::first(block_m(), p.q.width);
  const auto k = q.next(KEYS, p.k.width);
  const auto v = k.next(KEYS, p.v.width);
  q.load(p.q, p.dtype, s.queries - query, s.batch, work.head, s.q_row + query);
  k.load(p.k, p.dtype, end - begin, s.batch, key_head, s.k_row + begin);

  OnlineSoftmax softmax;
  for (int h = 0; h < 2; ++h) softmax.add_sink(h, sink_of(p.logits, work.head));
  float acc[ACC_COLUMNS / 2] = {};
  wait_for_tiles();
  for (int key = begin; key < end; key += KEYS) {
    v.load(p.v, p.dtype, end - key, s.batch, key_head, s.k_row + key);
    float scores[KEYS / 2];
    Mma::gemm_ss(scores, q, k);
    scale_and_cap(scores, p.scale, p.logits);
    apply_mask<false>(scores, p, s, work.head, query, key);
    softmax.update(scores, acc);
    if (p.seed != nullptr)
      apply_dropout(scores, dropout_mask<false, KEYS / 2>(p, s, work.head, query, key));
    wait_for_tiles();
    if (key + KEYS < end)
      k.load(p.k, p.dtype, end - key - KEYS, s.batch, key_head, s.k_row + key + KEYS);
    Mma::gemm_rs(acc, scores, v.part(work.column));
    wait_for_tiles();
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float row_sum = Fragment::quad_sum(softmax.row_sum[h]);
    const int row = query + Fragment::row(h);
    if (row >= s.queries) continue;
    write_row<Mma>(p.out, p.dtype, p.out.offset(s.batch, work.head, s.q_row + row), work.column,
                   acc, h, row_sum == 0 ? 0 : p.dropout.gain / row_sum);
    if (work.column + Fragment::column(0) == 0)
      p.lse[p.place(s, work.head, row)] = softmax.row_max[h] + logf(row_sum);
  }
}

template <class Mma>
KernelResult general_forward(const KernelCall& call, const char* name, const Attention& p) {
  using Smem = SmemTile<Mma>;
  const gpu::BlockShape shape =
      largest_block(flash_forward_kernel<Mma>, MAX_THREADS, [&](int rows) {
        return Smem::bytes(rows + Mma::BLOCK_N, p.q.width) + Smem::bytes(Mma::BLOCK_N, p.v.width);
      });
  if (shape.threads.x == 0) return declined(TOO_WIDE);
  const int parts = tiles_in(p.v.width, ACC_COLUMNS);
  return gpu::launch_shaped(call, name, flash_forward_kernel<Mma>,
                            WorkTile::blocks(p, Side::Queries, shape, p.q.heads, parts), shape, p,
                            parts);
}

}  // namespace flbench::attention
