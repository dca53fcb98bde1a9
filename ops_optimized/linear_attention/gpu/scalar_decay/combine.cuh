// SPDX-License-Identifier: Apache-2.0
// combine_segments() on the tensor cores, with operands that are split in two. The bound is
// latency. A block has 16 value channels of one head, a warp has 16 of the state's channels, and
// each segment's map is loaded during the segment before.
#pragma once

#include "ops_optimized/linear_attention/gpu/scalar_decay/chunk.cuh"
#include "ops_optimized/linear_attention/gpu/segments.cuh"

namespace flbench::linear_attention::scalar_decay {

/// The type of a map's two parts. It has fp32's range, whatever the operands' type.
using MapHalf = __nv_bfloat16;

/// These kernels store a map in a form of their own, which is as large as the usual one.
template <int WIDTH>
__device__ auto& transposed_map(const Segments& segments, const Recurrence& p, int64_t segment,
                                int head) {
  return *reinterpret_cast<SplitTile<WIDTH, WIDTH>*>(segments.map(p, segment, head));
}

struct CombineParams {
  Recurrence p;
  Segments segments;
};

template <int WIDTH, bool IS_BACKWARD>
__global__ void __launch_bounds__(WIDTH / WARP_ROWS * LANES)
    combine_kernel(const __grid_constant__ CombineParams params) {
#if FLBENCH_GPU_WGMMA
  using Split = SplitOperand<4>;
  constexpr int WARPS = WIDTH / WARP_ROWS;
  __shared__ Split exchanged[2][WARPS][LANES];
  const Recurrence& p = params.p;
  const Segments& segments = params.segments;
  const int parts = (p.value_width + WARP_ROWS - 1) / WARP_ROWS;
  const int head = blockIdx.x / parts % p.heads;
  const int64_t sequence = blockIdx.x / parts / p.heads;
  const int first = threadIdx.x / LANES * WARP_ROWS;

  int places[8];  // In a state, or -1 outside it.
  float state[8], added[8];
  Split next_map[WARPS];
  const float* given = p.in<float>(IS_BACKWARD ? DSTATE : STATE);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int channel = first + Square::column(i);
    const int column = blockIdx.x % parts * WARP_ROWS + Square::row(i);
    places[i] = channel < p.width && column < p.value_width ? channel * p.value_width + column : -1;
    state[i] =
        given != nullptr && places[i] >= 0 ? given[p.state_at(sequence, head) + places[i]] : 0;
  }
  const int direction = IS_BACKWARD ? -1 : 1;
  int64_t segment = sequence * segments.count + (IS_BACKWARD ? segments.count - 1 : 0);
  const auto load = [&](int64_t from) {
    const float* states = segments.states + p.state_at(from, head);
#pragma unroll
    for (int i = 0; i < 8; ++i) added[i] = states[max(places[i], 0)];
    const auto& map = transposed_map<WIDTH>(segments, p, from, head);
#pragma unroll
    for (int i = 0; i < 4 * WARPS; ++i) {
      const int row = IS_BACKWARD ? first / 8 + i % 2 : i / 2;
      const int column = IS_BACKWARD ? i / 2 : first / 8 + i % 2;
      next_map[i / 4].high[i % 4] = __ldg(&map.high.cores[row][column][lane()]);
      next_map[i / 4].low[i % 4] = __ldg(&map.low.cores[row][column][lane()]);
    }
  };

  load(segment);
#pragma unroll 1
  for (int left = segments.count - 1;; --left, segment += direction) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (places[i] >= 0) segments.states[p.state_at(segment, head) + places[i]] = state[i];
    }
    if (left == 0) return;
    exchanged[left % 2][threadIdx.x / LANES][lane()] = Split::of<MapHalf>(state);
    Split map[WARPS];
#pragma unroll
    for (int i = 0; i < 4 * WARPS; ++i) {
      const auto oriented = [](uint32_t pair) {
        return IS_BACKWARD ? pair : gpu::mma::movmatrix(pair);
      };
      map[i / 4].high[i % 4] = oriented(next_map[i / 4].high[i % 4]);
      map[i / 4].low[i % 4] = oriented(next_map[i / 4].low[i % 4]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) state[i] = places[i] >= 0 ? added[i] : 0;
    if (left > 1) load(segment + direction);
    __syncthreads();
#pragma unroll
    for (int n = 0; n < WARPS; ++n)
      mma_split<MapHalf>(state, exchanged[left % 2][n][lane()], map[n]);
  }
#endif
}

}  // namespace flbench::linear_attention::scalar_decay
