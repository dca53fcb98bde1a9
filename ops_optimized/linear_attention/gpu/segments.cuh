// SPDX-License-Identifier: Apache-2.0
// Cuts long sequences into segments that are scanned side by side, where there are too few heads to
// fill the card.
//
// A segment takes a state S to M S + N. A trial scan finds N by starting from zeros, and M by
// carrying the identity along as more columns, which have no values. Those then give every segment
// its true first state, and the real scan follows. Going back, the map is M' with another N.
#pragma once

#include "ops_optimized/linear_attention/gpu/squares.cuh"

namespace flbench::linear_attention {

constexpr int MAX_SCAN_TEAMS = 8;

/// For each sequence. With a trial, the work is about three times as much.
inline int segments_for(const KernelCall& call, const Recurrence& p) {
  constexpr int LEAST = 5;
  constexpr int MOST = 32;
  constexpr int LEAST_STEPS = 32 * CHUNK;
  const int64_t blocks =
      p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, MAX_SCAN_TEAMS * SIDE);
  const int64_t count =
      std::min<int64_t>(call.device->processors / blocks,
                        p.all_tokens * p.repeats / p.packing.sequences / LEAST_STEPS);
  return count < LEAST ? 1 : static_cast<int>(std::min<int64_t>(count, MOST));
}

struct Segments {
  /// The number of a segment's first chunk. It may be past the last.
  __device__ int first_chunk(Span steps, int segment) const {
    return (steps.count + count * CHUNK - 1) / (count * CHUNK) * segment;
  }

  __device__ Span steps_of(Span steps, int segment) const {
    const int first = min(steps.count, first_chunk(steps, segment) * CHUNK);
    return {steps.first + first, min(steps.count - first, first_chunk(steps, 1) * CHUNK)};
  }

  __device__ float* map(const Recurrence& p, int64_t segment, int head) const {
    return maps + (segment * p.heads + head) * side * side;
  }

  int count;
  int side;       ///< The width, padded to whole teams.
  float* states;  ///< [sequences, count, heads, width, value width]: each N, and then each first
                  ///< state.
  float* maps;    ///< [sequences, count, heads, side, side]
};

/// Turns each N into the state that its segment meets.
KernelResult join_segments(const KernelCall& call, const Recurrence& p, const Segments& segments,
                           bool goes_back, const char* name);

}  // namespace flbench::linear_attention
