// SPDX-License-Identifier: Apache-2.0
// TeamProducts on Hopper. Four teams make a warpgroup, whose wgmma reads a tile from shared memory
// once for all of them, and runs while they do other work.
#pragma once

#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/linear_attention/gpu/mma_engine.cuh"

namespace flbench::linear_attention {

template <class T>
struct GroupProducts {
  using Engine = MmaEngine<T>;
  static constexpr int TEAMS = 4;

  template <bool BY_STEPS, int SQUARES>
  __device__ static void read(Sums& found, Square<Engine> (&state)[SQUARES], const T* tile) {
    gpu::hopper::pin(found.x);
    begin(state);
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
      gpu::hopper::multiply_held<T, BY_STEPS>(
          found.x, state[s].pairs,
          gpu::hopper::plain_operand<EIGHT_CHANNELS<BY_STEPS>, EIGHT_STEPS>(
              tile, 2 * s * EIGHT_CHANNELS<BY_STEPS>),
          s > 0);
    }
    gpu::hopper::commit_products();
  }

  template <bool BY_STEPS, int SQUARES, int PARTS>
  __device__ static void write(Sums (&state)[SQUARES], Square<Engine> (&parts)[PARTS],
                               const T* tile) {
    gpu::hopper::pin(floats(state));
    begin(parts);
#pragma unroll
    for (const Square<Engine>& part : parts) {
      gpu::hopper::multiply_held<T, !BY_STEPS>(
          floats(state), part.pairs,
          gpu::hopper::plain_operand<EIGHT_STEPS, EIGHT_CHANNELS<BY_STEPS>>(tile), true);
    }
    gpu::hopper::commit_products();
  }

  template <int PENDING = 0, class... Some>
  __device__ static void collect(Some&... sums) {
    (gpu::hopper::collect<PENDING>(floats(sums)), ...);
  }

  __device__ static void publish() { gpu::hopper::publish_to_tma(); }

 private:
  /// In bytes of a tile.
  static constexpr int EIGHT_STEPS = 128;
  template <bool BY_STEPS>
  static constexpr int EIGHT_CHANNELS = square_pitch(BY_STEPS) / 2 * sizeof(T);

  template <class Some>
  __device__ static auto& floats(Some& sums) {
    return reinterpret_cast<float(&)[sizeof(Some) / sizeof(float)]>(sums);
  }

  template <int COUNT>
  __device__ static void begin(Square<Engine> (&left)[COUNT]) {
#pragma unroll
    for (Square<Engine>& square : left) gpu::hopper::pin(square.pairs);
    gpu::hopper::begin_products();
  }
};

}  // namespace flbench::linear_attention
