// SPDX-License-Identifier: Apache-2.0
// Makes a chunk's packet where each channel has its own decay.
//
// The decay between a writer and a later reader has to be split into a factor for each, or the
// tensor cores cannot sum over channels. Split at the chunk's start, one factor overflows under a
// strong gate. So a pair is split where the two halves meet of the smallest aligned block that
// holds it. Blocks of 2, 4, 8 and 16 make four levels, each one product, in which no factor
// exceeds 1.
#pragma once

#include "ops_optimized/linear_attention/gpu/packet.cuh"
#include "ops_optimized/linear_attention/gpu/rows.cuh"

namespace flbench::linear_attention {

/// Two more have each step with itself, for either half of the chunk.
constexpr int LEVELS = 4;

/// The nth of the eight steps that write at a level. Those that read follow by half a block.
__device__ constexpr int writing_step(int level, int n) {
  return level >= LEVELS ? (level - LEVELS) * 8 + n
                         : (n >> level << (level + 1)) + n % (1 << level);
}
__device__ constexpr int reading_step(int level, int n) {
  return writing_step(level, n) + (level >= LEVELS ? 0 : 1 << level);
}

/// A team's 32 channels, by eight probes and eight queries; then by the two writers. Levels take
/// turns in two of these.
template <class E>
struct alignas(16) Level {
  typename E::Element readers[2 * AREA], writers[2 * AREA];
};

template <class E>
union alignas(16) Workbench {
  __device__ Workbench() {}

  Level<E> levels[2];
  Draft draft;
};

/// Adds one channel for each lane to `sums`, and writes its part of the packet.
template <class E, class Rules>
__device__ void add_channels(const Channel<E, Rules>& own, int channel, float bonus,
                             Level<E> (&levels)[2], Sums (&sums)[LEVELS + 2], Packet<E> packet) {
  // Within each aligned block of the level's half size: up to and with a step, and after it.
  float from_start[CHUNK], to_end[CHUNK];
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) from_start[t] = own.decays[t], to_end[t] = 1;
  const auto reader = [&](Role role, int t, int size) {
    const bool is_early = role == ASKS ? Rules::ASKS_EARLY : Rules::PROBES_EARLY;
    const float factor = !is_early ? from_start[t] : t % size == 0 ? 1 : from_start[t - 1];
    return own.vectors[role][t] * factor;
  };
#pragma unroll
  for (int level = 0; level < LEVELS + 2; ++level) {
    const bool is_own = level >= LEVELS;
    const int half = 1 << level;
    Level<E>& room = levels[level % 2];
    const auto put_readers = [&](Role role, int place) {
      put_half_row<E>(room.readers, own_lane(), place, [&](int n) {
        const int t = reading_step(level, n);
        return is_own ? own.vectors[role][t] : reader(role, t, half);
      });
    };
    const auto put_writers = [&](Role role, int place) {
      put_half_row<E>(room.writers, own_lane(), place, [&](int n) {
        const int t = writing_step(level, n);
        return own.vectors[role][t] * (!is_own ? to_end[t] : Rules::ASKS_EARLY ? bonus : 1);
      });
    };
    put_readers(ASKS, 1);
    if (Rules::HAS_PROBE) put_readers(PROBES, 0);
    put_writers(SOLVED, 0);
    if (Rules::HAS_DIRECT || (Rules::HAS_PROBE && is_own))
      put_writers(Rules::HAS_DIRECT ? DIRECT : ASKS, 1);
    E::sync();
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      E::multiply(sums[level], E::template read<false, true, false>(room.readers + s * AREA),
                  E::template read<false, true, true>(room.writers + s * AREA));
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
      put_half_row<E>(packet.tile(Role(role)), channel, half, [&](int n) {
        const int t = 8 * half + n;
        return role < SOLVED ? reader(Role(role), t, CHUNK) : own.vectors[role][t] * to_end[t];
      });
    }
  }
  packet.totals()[channel] = from_start[CHUNK - 1];
}

__device__ inline Unconverted beta_of(const Recurrence& p, Span steps, int head) {
  const int step = own_lane() % CHUNK;
  if (!p.has(BETA) || step >= steps.count) return {};
  return Unconverted::of(p.inputs[BETA], p.beta_dtype, (steps.first + step) * p.heads + head);
}

/// By one team. The tiles' squares are channels by steps.
template <class E, class Rules>
__device__ void make_packet(const Recurrence& p, Span steps, int head, Workbench<E>& bench,
                            Packet<E> packet) {
  const Unconverted beta = beta_of(p, steps, head);
  Sums sums[LEVELS + 2] = {};
#pragma unroll 1
  for (int channel = own_lane(); channel < packet.squares * SIDE; channel += TEAM) {
    const bool has_bonus = Rules::ASKS_EARLY && channel < p.width;
    const float bonus = has_bonus ? p.in<float>(BONUS)[head * p.width + channel] : 0;
    add_channels(Channel<E, Rules>(p, steps, head, channel), channel, bonus, bench.levels, sums,
                 packet);
  }
  E::sync();
#pragma unroll
  for (int level = 0; level < LEVELS + 2; ++level) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int reader = Sums::row(i) % 8;
      const int writer = Sums::column(i) % 8;
      const int shift = level < LEVELS ? level : 0;
      const bool is_used = Rules::HAS_DIRECT || i < 4 || level >= LEVELS;
      if (is_used && reader >> shift == writer >> shift) {
        bench.draft.pairs[i / 2][reading_step(level, reader)][writing_step(level, writer)] =
            sums[level].x[i];
      }
    }
  }
  finish_packet<E, Rules>(p, bench.draft, {beta.as(p.beta_dtype)}, packet);
}

/// A block is one team, for one head of the chunk in one slot.
template <class E, class Rules>
__global__ void __launch_bounds__(TEAM, Rules::HAS_DIRECT || !E::ROUNDS ? 8 : 12)
    prepare(const Recurrence p, Packet<E> packet) {
  const int head = blockIdx.x % p.heads;
  const Span steps = p.packing.chunk_in(blockIdx.x / p.heads, CHUNK, p.repeats);
  if (steps.count == 0) return;
  Channel<E, Rules>::prefetch_all(p, steps, head);
  packet.data += int64_t{blockIdx.x} * packet.bytes(p.rule);
  make_packet<E, Rules>(p, steps, head, *reinterpret_cast<Workbench<E>*>(gpu::dynamic_memory()),
                        packet);
}

}  // namespace flbench::linear_attention
