// SPDX-License-Identifier: Apache-2.0
// A 16-bit operand that stays whole in shared memory, as attention's heads do, and can serve wgmma
// along either dimension. TMA loads it, and clips it at the end of its sequence.
#pragma once

#include "ops_optimized/common/gpu/hopper/ragged_tma.cuh"
#include "ops_optimized/common/gpu/tile/shared_tile.cuh"

namespace flbench::gpu::tile {

constexpr int BOX_COLUMNS = TILE_K<uint16_t>;

/// Where a tile begins: its sequence, head and row.
struct TileCoord {
  hopper::Span span;
  int head, row;
};

/// It is boxes side by side, each a SharedTile. With a `PITCH` under 64 they overlap, so that an
/// MN-major operand can begin at that column.
template <int ROWS, int COLUMNS, int PITCH = BOX_COLUMNS>
struct TmaTile {
  static constexpr int BOXES = (COLUMNS + PITCH - 1) / PITCH;
  static constexpr int BOX_BYTES = ROWS * hopper::SWIZZLE_BYTES;
  static constexpr int STEPS = COLUMNS / 16;

  __device__ void load(const CUtensorMap& map, const TileCoord& at, hopper::Mbarrier& full) {
#pragma unroll
    for (int i = 0; i < BOXES; ++i)
      hopper::tma_load(boxes[i], map, at.span, {i * PITCH, at.row, at.head}, full);
  }

  __device__ static void prefetch(const CUtensorMap& map, const TileCoord& at) {
#pragma unroll
    for (int i = 0; i < BOXES; ++i)
      hopper::tma_prefetch(map, at.span, {i * PITCH, at.row, at.head});
  }

  /// The wgmma descriptor of a k-step where K is the columns, for the rows from `row` on.
  __device__ uint64_t k_major(int step, int row = 0) const {
    return hopper::smem_descriptor<true>(
        boxes[0] + row * hopper::SWIZZLE_BYTES,
        step % STEPS_IN_BOX + step / STEPS_IN_BOX * (BOX_BYTES / 32));
  }

  /// The descriptor of a k-step where K is the rows, for the columns from `column` on.
  __device__ uint64_t mn_major(int step, int column = 0) const {
    return hopper::smem_descriptor<false, BOX_BYTES>(boxes[column / PITCH] + column % PITCH * 2,
                                                     step);
  }

  /// Loads a warp's rows into registers, as wgmma's A operand.
  __device__ void load_a_operand(int row, uint32_t (&pairs)[COLUMNS / 4]) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      SharedTile<uint16_t, true>{boxes[step / STEPS_IN_BOX]}.load_fragment(
          row, step % STEPS_IN_BOX * 16, reinterpret_cast<uint32_t(&)[4]>(pairs[4 * step]));
    }
  }

  /// Writes a warp's rows from that form.
  __device__ void store_a_operand(int row, const uint32_t (&pairs)[COLUMNS / 4]) {
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
      const uint32_t* four = pairs + 4 * step;
      hopper::stmatrix(boxes[step / STEPS_IN_BOX] + row * hopper::SWIZZLE_BYTES,
                       step % STEPS_IN_BOX * 2, {four[0], four[1], four[2], four[3]});
    }
  }

  char boxes[BOXES][BOX_BYTES];

 private:
  static constexpr int STEPS_IN_BOX = PITCH / 16;
};

/// Rounds an accumulator into the A operand of the next GEMM, in registers.
template <class T, int COUNT>
__device__ void to_a_operand(const float (&values)[COUNT], uint32_t (&pairs)[COUNT / 2]) {
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i) pairs[i] = rounded_pair<T>(values[2 * i], values[2 * i + 1]);
}

/// Value i of such an operand.
template <class T, int COUNT>
__device__ float value_of(const uint32_t (&pairs)[COUNT], int i) {
  if constexpr (std::is_same_v<T, __half>) {
    const auto& pair = reinterpret_cast<const __half2&>(pairs[i / 2]);
    return float(i % 2 == 0 ? pair.x : pair.y);
  } else {
    return __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16U : pairs[i / 2] & 0xffff0000U);
  }
}

}  // namespace flbench::gpu::tile
