// SPDX-License-Identifier: Apache-2.0
// Prepares a chunk's WY representation, for decays that may differ by channel.
//
// The decay between a writer and a later reader must be factored into a part for each, or the
// tensor cores cannot sum over channels. If it is split at the chunk's start, one part overflows
// under a strong gate. So secondary chunking is applied recursively: a pair is split at the middle
// of the smallest aligned block that holds it. Blocks of 2, 4, 8 and 16 make four levels, each one
// GEMM, in which no decay exceeds 1.
#pragma once

#include "ops_optimized/linear_attention/gpu/rows.cuh"
#include "ops_optimized/linear_attention/gpu/wy_chunk.cuh"

namespace flbench::linear_attention {

/// Two more levels compute the diagonal, one for each half of the chunk.
constexpr int LEVELS = 4;

/// The nth of the eight steps that write at a level. Those that read follow by half a block.
__device__ constexpr int writing_step(int level, int n) {
  return level >= LEVELS ? (level - LEVELS) * 8 + n
                         : (n >> level << (level + 1)) + n % (1 << level);
}
__device__ constexpr int reading_step(int level, int n) {
  return writing_step(level, n) + (level >= LEVELS ? 0 : 1 << level);
}

/// A level's operands, which are double-buffered: a warp's 32 channels, by eight probes and eight
/// queries, and then by the two writers.
template <class Mma>
struct alignas(16) Level {
  typename Mma::Element readers[2 * AREA], writers[2 * AREA];
};

template <class Mma>
union alignas(16) PrepareStorage {
  __device__ PrepareStorage() {}

  Level<Mma> levels[2];
  WyScratch scratch;
};

/// Adds one channel for each lane to `acc`, and writes that channel of the WyChunk.
template <class Mma, class Rules>
__device__ void add_channels(const Channel<Mma, Rules>& own, int channel, float bonus,
                             Level<Mma> (&levels)[2], Acc (&acc)[LEVELS + 2], WyChunk<Mma> wy) {
  // Cumulative decays within each half block: up to and including a step, and after it.
  float from_start[CHUNK], to_end[CHUNK];
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) from_start[t] = own.decays[t], to_end[t] = 1;
  const auto reader = [&](Role role, int t, int size) {
    const bool is_early = role == QUERIES ? Rules::QUERIES_EARLY : Rules::PROBES_EARLY;
    const float decay = !is_early ? from_start[t] : t % size == 0 ? 1 : from_start[t - 1];
    return own.vectors[role][t] * decay;
  };
#pragma unroll
  for (int level = 0; level < LEVELS + 2; ++level) {
    const bool is_own = level >= LEVELS;
    const int half = 1 << level;
    Level<Mma>& buffer = levels[level % 2];
    const auto put_readers = [&](Role role, int place) {
      put_half_row<Mma>(buffer.readers, lane(), place, [&](int n) {
        const int t = reading_step(level, n);
        return is_own ? own.vectors[role][t] : reader(role, t, half);
      });
    };
    const auto put_writers = [&](Role role, int place) {
      put_half_row<Mma>(buffer.writers, lane(), place, [&](int n) {
        const int t = writing_step(level, n);
        return own.vectors[role][t] * (!is_own ? to_end[t] : Rules::QUERIES_EARLY ? bonus : 1);
      });
    };
    put_readers(QUERIES, 1);
    if (Rules::HAS_PROBE) put_readers(PROBES, 0);
    put_writers(SOLVED, 0);
    if (Rules::HAS_DIRECT || (Rules::HAS_PROBE && is_own))
      put_writers(Rules::HAS_DIRECT ? DIRECT : QUERIES, 1);
    Mma::sync();
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      Mma::mma(acc[level], Mma::template read<false, true, false>(buffer.readers + s * AREA),
               Mma::template read<false, true, true>(buffer.writers + s * AREA));
    }
#pragma unroll
    for (int first = 0; first < CHUNK; first += 2 * half) {
      if (is_own) continue;
      const float left = from_start[first + half - 1];
      const float right = from_start[first + 2 * half - 1];
#pragma unroll
      for (int t = 0; t < 8; ++t) {
        if (t >= half) continue;
        to_end[first + t] *= right;
        from_start[first + half + t] *= left;
      }
    }
  }
#pragma unroll
  for (int role = 0; role < ROLES; ++role) {
    if ((role == PROBES && !Rules::HAS_PROBE) || (role == DIRECT && !Rules::HAS_DIRECT)) continue;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      put_half_row<Mma>(wy.tile(Role(role)), channel, half, [&](int n) {
        const int t = 8 * half + n;
        return role < SOLVED ? reader(Role(role), t, CHUNK) : own.vectors[role][t] * to_end[t];
      });
    }
  }
  wy.chunk_decay()[channel] = from_start[CHUNK - 1];
}

__device__ inline RawElement beta_of(const Recurrence& p, Span steps, int head) {
  const int step = lane() % CHUNK;
  if (!p.has(BETA) || step >= steps.count) return {};
  return RawElement::of(p.inputs[BETA], p.beta_dtype, (steps.first + step) * p.heads + head);
}

/// One warp calls it. The tiles' fragments are channels by steps.
template <class Mma, class Rules>
__device__ void prepare_wy(const Recurrence& p, Span steps, int head, PrepareStorage<Mma>& storage,
                           WyChunk<Mma> wy) {
  const RawElement beta = beta_of(p, steps, head);
  Acc acc[LEVELS + 2] = {};
#pragma unroll 1
  for (int channel = lane(); channel < wy.fragments * SIDE; channel += LOGICAL_WARP) {
    const bool has_bonus = Rules::QUERIES_EARLY && channel < p.width;
    const float bonus = has_bonus ? p.in<float>(BONUS)[head * p.width + channel] : 0;
    add_channels(Channel<Mma, Rules>(p, steps, head, channel), channel, bonus, storage.levels, acc,
                 wy);
  }
  Mma::sync();
#pragma unroll
  for (int level = 0; level < LEVELS + 2; ++level) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int reader = Acc::row(i) % 8;
      const int writer = Acc::column(i) % 8;
      const int shift = level < LEVELS ? level : 0;
      const bool is_used = Rules::HAS_DIRECT || i < 4 || level >= LEVELS;
      if (is_used && reader >> shift == writer >> shift) {
        storage.scratch.pairs[i / 2][reading_step(level, reader)][writing_step(level, writer)] =
            acc[level].values[i];
      }
    }
  }
  finish_wy<Mma, Rules>(p, storage.scratch, {beta.as(p.beta_dtype)}, wy);
}

/// A block is one warp, for one head of the chunk in one slot.
template <class Mma, class Rules>
__global__ void __launch_bounds__(LOGICAL_WARP, Rules::HAS_DIRECT || !Mma::ROUNDS ? 8 : 12)
    prepare_kernel(const Recurrence p, WyChunk<Mma> wy) {
  const int head = blockIdx.x % p.heads;
  const Span steps = p.packing.chunk_in(blockIdx.x / p.heads, CHUNK, p.repeats);
  if (steps.count == 0) return;
  Channel<Mma, Rules>::prefetch_all(p, steps, head);
  wy.data += int64_t{blockIdx.x} * wy.bytes(p.rule);
  prepare_wy<Mma, Rules>(p, steps, head,
                         *reinterpret_cast<PrepareStorage<Mma>*>(gpu::dynamic_memory()), wy);
}

}  // namespace flbench::linear_attention
