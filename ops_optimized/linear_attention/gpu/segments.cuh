// SPDX-License-Identifier: Apache-2.0
// Sequence parallelism, for when there are too few heads to fill the SMs: long sequences are cut
// into segments, which are scanned in parallel.
//
// A segment is an affine map of the state, S to M S + N. A local scan finds N by starting from
// zeros, and M by carrying the identity along as more columns, which have no values. Combining the
// maps gives every segment its true first state, and the real scan follows. In the backward the map
// is M' with another N.
#pragma once

#include "ops_optimized/linear_attention/gpu/chunk_fragments.cuh"

namespace flbench::linear_attention {

constexpr int MAX_SCAN_WARPS = 8;

/// The segments in each sequence. With a local scan, the work is about three times as much.
inline int segments_for(const KernelCall& call, const Recurrence& p) {
  constexpr int LEAST = 5;
  constexpr int MOST = 32;
  constexpr int LEAST_STEPS = 32 * CHUNK;
  const int64_t blocks =
      p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, MAX_SCAN_WARPS * SIDE);
  const int64_t count =
      std::min<int64_t>(call.device->processors / blocks,
                        p.all_tokens * p.repeats / p.packing.sequences / LEAST_STEPS);
  return count < LEAST ? 1 : static_cast<int>(std::min<int64_t>(count, MOST));
}

struct Segments {
  /// `count` for each sequence, of whole chunks of `chunk` steps.
  static Segments allocate(const KernelCall& call, const Recurrence& p, int count, int chunk,
                           int side_step = LOGICAL_WARP) {
    const auto side = static_cast<int>(gpu::ceil_div(p.width, side_step) * side_step);
    const auto matrices = [&](int size) {
      const int64_t bytes = p.packing.sequences * count * p.heads * size * sizeof(float);
      return count == 1 ? nullptr : static_cast<float*>(call.workspace(bytes));
    };
    return {count, chunk, side, matrices(p.width * p.value_width), matrices(side * side)};
  }

  /// The number of a segment's first chunk. It may be past the last.
  __device__ int first_chunk(Span steps, int segment) const {
    return (steps.count + count * chunk - 1) / (count * chunk) * segment;
  }

  __device__ Span steps_of(Span steps, int segment) const {
    const int first = min(steps.count, first_chunk(steps, segment) * chunk);
    return {steps.first + first, min(steps.count - first, first_chunk(steps, 1) * chunk)};
  }

  __device__ float* map(const Recurrence& p, int64_t segment, int head) const {
    return maps + (segment * p.heads + head) * side * side;
  }

  int count, chunk;
  int side;       ///< The width, rounded up.
  float* states;  ///< [sequences, count, heads, width, value width]: each N, and then each first
                  ///< state.
  float* maps;    ///< [sequences, count, heads, side, side]
};

/// Replaces each N with its segment's first state.
KernelResult combine_segments(const KernelCall& call, const Recurrence& p, const Segments& segments,
                              bool is_backward, const char* name);

}  // namespace flbench::linear_attention
