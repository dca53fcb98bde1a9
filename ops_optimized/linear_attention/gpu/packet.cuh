// SPDX-License-Identifier: Apache-2.0
// All that a chunk does to a state, worked out before the state is known.
#pragma once

#include "ops_optimized/linear_attention/gpu/squares.cuh"

namespace flbench::linear_attention {

/// Factors for each step. A tile's vectors are times the first three, which stay in fp32 so that a
/// key with no decay is exact. The backward needs the other two.
enum Factor { OF_ASKS, OF_PROBES, OF_SOLVED, QUERY_NORM, STRENGTH, FACTORS = 8 };

/// A view of one. Its parts are in such an order that each use needs one run of bytes.
template <class E>
struct Packet {
  using Element = typename E::Element;

  __host__ __device__ int tile_bytes() const {
    return squares * square_pitch(by_steps) * sizeof(Element);
  }
  static constexpr int MATRIX_BYTES = AREA * sizeof(float);

  /// The part before this serves only the queries.
  __host__ __device__ int common_start() const { return tile_bytes() + MATRIX_BYTES; }
  __host__ __device__ int solved_start() const {
    return common_start() + (FACTORS * CHUNK + squares * SIDE) * sizeof(float);
  }
  __host__ __device__ int probes_start() const {
    return solved_start() + (by_steps ? 0 : tile_bytes());
  }
  __host__ __device__ int direct_start() const { return probes_start() + common_start(); }
  __host__ __device__ int bytes(Rule rule) const {
    if (rule == Rule::LowRank) return direct_start() + common_start() + MATRIX_BYTES;
    return rule == Rule::Delta ? direct_start() : probes_start();
  }

  /// A square for every 16 channels. Readers are decayed from the chunk's start, and writers to its
  /// end.
  __device__ Element* tile(Role role) const {
    return reinterpret_cast<Element*>(data + (role == ASKS     ? 0
                                              : role == SOLVED ? solved_start()
                                              : role == PROBES ? probes_start()
                                                               : direct_start()));
  }

  /// P, as Sums. That of PROBES_SOLVED is (I - P)^-1.
  __device__ float* matrix(Pairing pairing) const {
    const Role before = pairing == ASKS_SOLVED ? ASKS : pairing == PROBES_SOLVED ? PROBES : DIRECT;
    return reinterpret_cast<float*>(tile(before) + squares * square_pitch(by_steps)) +
           (pairing == ASKS_DIRECT ? AREA : 0);
  }

  __device__ float* factors(Factor factor) const {
    return reinterpret_cast<float*>(data + common_start()) + factor * CHUNK;
  }

  /// Each channel's decay over the whole chunk.
  __device__ float* totals() const { return factors(FACTORS); }

  char* data;
  int squares;
  /// Its tiles are q and k as given, so the probes' is the solved writers'.
  bool by_steps = false;
};

/// A team's shared memory while it makes a packet.
struct alignas(16) Draft {
  static constexpr int PITCH = SIDE + 4;

  /// P of the vectors as given, on and below the diagonal. The delta rule has |k|^2 on that of
  /// PROBES_SOLVED, and |q|^2 on that of ASKS_DIRECT.
  float pairs[PAIRINGS][SIDE][PITCH];
  float factors[OF_SOLVED + 1][CHUNK];
};

/// One step's share of the factors. A decay that is the same in every channel goes here too.
struct StepTerms {
  float beta;
  float from_start = 1, to_end = 1;
};

/// Writes a packet's factors and matrices. Lanes 0 to 15 have their steps' terms.
template <class E, class Rules>
__device__ void finish_packet(const Recurrence& p, Draft& draft, StepTerms own, Packet<E> packet) {
  constexpr bool IS_DELTA = Rules::HAS_PROBE && !Rules::HAS_DIRECT;
  const int step = own_lane() % CHUNK;
  E::sync();
  if (own_lane() < CHUNK) {
    const auto inverse_norm = [&](Pairing pairing) {
      return IS_DELTA && p.normalizes ? rsqrtf(draft.pairs[pairing][step][step] + NORM_EPSILON) : 1;
    };
    const float of_query = inverse_norm(ASKS_DIRECT);
    const float of_key = inverse_norm(PROBES_SOLVED);
    const float factors[] = {p.scale * of_query, IS_DELTA ? -of_key : 1,
                             IS_DELTA ? own.beta * of_key : 1};
#pragma unroll
    for (int f = 0; f <= OF_SOLVED; ++f) {
      draft.factors[f][step] = factors[f];
      packet.factors(Factor(f))[step] = factors[f] * (f == OF_SOLVED ? own.to_end : own.from_start);
    }
    packet.factors(QUERY_NORM)[step] = of_query;
    packet.factors(STRENGTH)[step] = own.beta;
  }
  E::sync();
#pragma unroll
  for (int pairing = Rules::HAS_PROBE ? 0 : 1; pairing < (Rules::HAS_DIRECT ? 4 : 2); ++pairing) {
    const bool asks = pairing % 2 == 1;
    Sums scaled;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = Sums::row(i);
      const int column = Sums::column(i);
      const float factor = draft.factors[asks ? OF_ASKS : OF_PROBES][row] *
                           (IS_DELTA ? draft.factors[OF_SOLVED][column] : 1);
      float& given = draft.pairs[pairing][row][column];
      scaled.x[i] = column < row + asks ? given * factor : 0;
      if (pairing == PROBES_SOLVED) given = scaled.x[i];
      scaled.x[i] = E::fine(scaled.x[i]);
    }
    if (pairing != PROBES_SOLVED) scaled.store(packet.matrix(Pairing(pairing)));
  }
  if constexpr (Rules::HAS_PROBE) {
    // Forward substitution in fp32, a column to a lane. A series would explode on similar keys.
    E::sync();
    float column[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      column[i] = i == step ? 1 : 0;
#pragma unroll
      for (int j = 0; j < SIDE; ++j) {
        if (j < i) column[i] += draft.pairs[PROBES_SOLVED][i][j] * column[j];
      }
    }
    const int lower = own_lane() / CHUNK;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      packet.matrix(PROBES_SOLVED)[Sums::place(i + 8 * lower, step)] =
          E::fine(lower ? column[i + 8] : column[i]);
  }
  E::sync();
}

}  // namespace flbench::linear_attention
