// SPDX-License-Identifier: Apache-2.0
// Combines the segments: takes a state through their affine maps in order, in fp32.
#include "ops_optimized/linear_attention/gpu/segments.cuh"

namespace flbench::linear_attention {
namespace {

constexpr int COLUMNS = 8;

/// Loads part of a channel's row of a map, or of its transpose.
__device__ void load_map_row(const float* map, int side, bool is_transposed, int first,
                             float (&entries)[LOGICAL_WARP]) {
  if (is_transposed) {
#pragma unroll
    for (int j = 0; j < LOGICAL_WARP; ++j) entries[j] = map[(first + j) * side + threadIdx.x];
    return;
  }
#pragma unroll
  for (int j = 0; j < LOGICAL_WARP; j += 4) {
    const float4 four = *reinterpret_cast<const float4*>(map + threadIdx.x * side + first + j);
    entries[j] = four.x, entries[j + 1] = four.y, entries[j + 2] = four.z, entries[j + 3] = four.w;
  }
}

/// A block has some columns of one head, and a thread for each channel.
__global__ void __launch_bounds__(MAX_WIDTH, 2)
    combine_kernel(const Recurrence p, const Segments segments, bool is_backward) {
  __shared__ float4 rows[MAX_WIDTH][COLUMNS / 4];
  const int parts = (p.value_width + COLUMNS - 1) / COLUMNS;
  const int first_column = blockIdx.x % parts * COLUMNS;
  const int columns = threadIdx.x < p.width ? p.value_width - first_column : 0;
  const int head = blockIdx.x / parts % p.heads;
  const int64_t sequence = blockIdx.x / parts / p.heads;
  const int channel = threadIdx.x;
  const int own = channel * p.value_width + first_column;
  const float* given = is_backward ? p.in<float>(DSTATE) : p.in<float>(STATE);
  float row[COLUMNS];
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c)
    row[c] = given != nullptr && c < columns ? given[p.state_at(sequence, head) + own + c] : 0;
  for (int step = 0; step < segments.count; ++step) {
    const int64_t segment =
        sequence * segments.count + (is_backward ? segments.count - 1 - step : step);
    __syncthreads();
    rows[channel][0] = {row[0], row[1], row[2], row[3]};
    rows[channel][1] = {row[4], row[5], row[6], row[7]};
    __syncthreads();
    float* state = segments.states + p.state_at(segment, head) + own;
    float next[COLUMNS];
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) next[c] = c < columns ? state[c] : 0;
    for (int first = 0; first < segments.side && step + 1 < segments.count; first += LOGICAL_WARP) {
      float entries[LOGICAL_WARP];
      load_map_row(segments.map(p, segment, head), segments.side, is_backward, first, entries);
      __syncthreads();  // or the compiler would wait for them one by one
#pragma unroll
      for (int j = 0; j < LOGICAL_WARP; ++j) {
#pragma unroll
        for (int n = 0; n < COLUMNS / 4; ++n) {
          const float4 four = rows[first + j][n];
          next[4 * n] += entries[j] * four.x, next[4 * n + 1] += entries[j] * four.y;
          next[4 * n + 2] += entries[j] * four.z, next[4 * n + 3] += entries[j] * four.w;
        }
      }
    }
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      if (c < columns) state[c] = row[c];
      row[c] = next[c];
    }
  }
}

}  // namespace

KernelResult combine_segments(const KernelCall& call, const Recurrence& p, const Segments& segments,
                              bool is_backward, const char* name) {
  return gpu::launch(call, name, combine_kernel,
                     p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, COLUMNS),
                     segments.side, p, segments, is_backward);
}

}  // namespace flbench::linear_attention
