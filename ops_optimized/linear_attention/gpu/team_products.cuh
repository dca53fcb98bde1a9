// SPDX-License-Identifier: Apache-2.0
// The products of a state with a packet's tiles, by each team for itself. GroupProducts has the
// same members. The sums of a read or a write may not be used until they are collected.
#pragma once

#include "ops_optimized/linear_attention/gpu/squares.cuh"

namespace flbench::linear_attention {

template <class E>
struct TeamProducts {
  using Engine = E;
  using Tile = const typename E::Element*;
  static constexpr int TEAMS = 1;  ///< That work as one.

  /// `found` starts as zeros.
  template <bool BY_STEPS, int SQUARES>
  __device__ static void read(Sums& found, Square<E> (&state)[SQUARES], Tile tile) {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s)
      E::multiply(found, state[s],
                  E::template read<BY_STEPS, !BY_STEPS, true>(tile + s * square_pitch(BY_STEPS)));
  }

  /// Writes the sum of the `parts`.
  template <bool BY_STEPS, int SQUARES, int PARTS>
  __device__ static void write(Sums (&state)[SQUARES], Square<E> (&parts)[PARTS], Tile tile) {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
      const Square<E> vectors =
          E::template read<BY_STEPS, BY_STEPS, true>(tile + s * square_pitch(BY_STEPS));
#pragma unroll
      for (const Square<E>& part : parts) E::multiply(state[s], part, vectors);
    }
  }

  /// Returns once all but the newest `PENDING` reads and writes are done. `sums` are theirs.
  template <int PENDING = 0, class... Some>
  __device__ static void collect(Some&... /*sums*/) {}

  /// Each thread calls it once the tiles that it copied have arrived.
  __device__ static void publish() {}
};

}  // namespace flbench::linear_attention
