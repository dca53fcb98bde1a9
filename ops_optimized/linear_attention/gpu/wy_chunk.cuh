// SPDX-License-Identifier: Apache-2.0
// A chunk's WY representation, with its intra-chunk matrices and decays: all that the chunk does to
// a state, computed before the state is known.
#pragma once

#include "ops_optimized/linear_attention/gpu/chunk_fragments.cuh"

namespace flbench::linear_attention {

/// Scales for each step. The first three multiply a tile's vectors, and stay in fp32 so that a key
/// with no decay is exact. The backward needs the other two.
enum StepScale { QUERY_SCALE, PROBE_SCALE, SOLVED_SCALE, QUERY_NORM, STEP_BETA, STEP_SCALES = 8 };

/// A view of one chunk's bytes. They are ordered so that each scan needs one contiguous range.
template <class Mma>
struct WyChunk {
  using Element = typename Mma::Element;

  __host__ __device__ int tile_bytes() const {
    return fragments * fragment_pitch(step_major) * sizeof(Element);
  }
  static constexpr int MATRIX_BYTES = AREA * sizeof(float);

  /// The part before this serves only the queries.
  __host__ __device__ int common_start() const { return tile_bytes() + MATRIX_BYTES; }
  __host__ __device__ int solved_start() const {
    return common_start() + (STEP_SCALES * CHUNK + fragments * SIDE) * sizeof(float);
  }
  __host__ __device__ int probes_start() const {
    return solved_start() + (step_major ? 0 : tile_bytes());
  }
  __host__ __device__ int direct_start() const { return probes_start() + common_start(); }
  __host__ __device__ int bytes(Rule rule) const {
    if (rule == Rule::LowRank) return direct_start() + common_start() + MATRIX_BYTES;
    return rule == Rule::Delta ? direct_start() : probes_start();
  }

  /// A fragment for every 16 channels. Readers are decayed from the chunk's start, and writers to
  /// its end.
  __device__ Element* tile(Role role) const {
    return reinterpret_cast<Element*>(data + (role == QUERIES  ? 0
                                              : role == SOLVED ? solved_start()
                                              : role == PROBES ? probes_start()
                                                               : direct_start()));
  }

  /// P, in an Acc's layout. PROBES_SOLVED holds the UT transform, (I - P)^-1.
  __device__ float* matrix(Pairing pairing) const {
    const Role before = pairing == QUERIES_SOLVED  ? QUERIES
                        : pairing == PROBES_SOLVED ? PROBES
                                                   : DIRECT;
    return reinterpret_cast<float*>(tile(before) + fragments * fragment_pitch(step_major)) +
           (pairing == QUERIES_DIRECT ? AREA : 0);
  }

  __device__ float* scales(StepScale scale) const {
    return reinterpret_cast<float*>(data + common_start()) + scale * CHUNK;
  }

  /// Each channel's decay over the whole chunk.
  __device__ float* chunk_decay() const { return scales(STEP_SCALES); }

  char* data;
  int fragments;
  /// If set, the tiles are q and k as given, so the probes and the solved writers share one.
  bool step_major = false;
};

/// A warp's shared memory while it prepares a WyChunk.
struct alignas(16) WyScratch {
  static constexpr int PITCH = SIDE + 4;

  /// P of the vectors as given, on and below the diagonal. The delta rule has |k|^2 on that of
  /// PROBES_SOLVED, and |q|^2 on that of QUERIES_DIRECT.
  float pairs[PAIRINGS][SIDE][PITCH];
  float scales[SOLVED_SCALE + 1][CHUNK];
};

/// One step's terms of the scales. A decay that is the same in every channel goes here too.
struct StepTerms {
  float beta;
  float from_start = 1, to_end = 1;
};

/// Writes a WyChunk's scales and matrices. Lanes 0 to 15 have their steps' terms.
template <class Mma, class Rules>
__device__ void finish_wy(const Recurrence& p, WyScratch& scratch, StepTerms own, WyChunk<Mma> wy) {
  constexpr bool IS_DELTA = Rules::HAS_PROBE && !Rules::HAS_DIRECT;
  const int step = lane() % CHUNK;
  Mma::sync();
  if (lane() < CHUNK) {
    const auto inverse_norm = [&](Pairing pairing) {
      return IS_DELTA && p.normalizes ? rsqrtf(scratch.pairs[pairing][step][step] + NORM_EPSILON)
                                      : 1;
    };
    const float of_query = inverse_norm(QUERIES_DIRECT);
    const float of_key = inverse_norm(PROBES_SOLVED);
    const float scales[] = {p.scale * of_query, IS_DELTA ? -of_key : 1,
                            IS_DELTA ? own.beta * of_key : 1};
#pragma unroll
    for (int f = 0; f <= SOLVED_SCALE; ++f) {
      scratch.scales[f][step] = scales[f];
      wy.scales(StepScale(f))[step] = scales[f] * (f == SOLVED_SCALE ? own.to_end : own.from_start);
    }
    wy.scales(QUERY_NORM)[step] = of_query;
    wy.scales(STEP_BETA)[step] = own.beta;
  }
  Mma::sync();
#pragma unroll
  for (int pairing = Rules::HAS_PROBE ? 0 : 1; pairing < (Rules::HAS_DIRECT ? 4 : 2); ++pairing) {
    const bool is_query = pairing % 2 == 1;
    Acc scaled;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = Acc::row(i);
      const int column = Acc::column(i);
      const float scale = scratch.scales[is_query ? QUERY_SCALE : PROBE_SCALE][row] *
                          (IS_DELTA ? scratch.scales[SOLVED_SCALE][column] : 1);
      float& given = scratch.pairs[pairing][row][column];
      scaled.values[i] = column < row + is_query ? given * scale : 0;
      if (pairing == PROBES_SOLVED) given = scaled.values[i];
      scaled.values[i] = Mma::precise_operand(scaled.values[i]);
    }
    if (pairing != PROBES_SOLVED) scaled.store(wy.matrix(Pairing(pairing)));
  }
  if constexpr (Rules::HAS_PROBE) {
    // Forward substitution in fp32, a column to a lane. A Neumann series would blow up on similar
    // keys.
    Mma::sync();
    float column[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      column[i] = i == step ? 1 : 0;
#pragma unroll
      for (int j = 0; j < SIDE; ++j) {
        if (j < i) column[i] += scratch.pairs[PROBES_SOLVED][i][j] * column[j];
      }
    }
    const int lower = lane() / CHUNK;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      wy.matrix(PROBES_SOLVED)[Acc::place(i + 8 * lower, step)] =
          Mma::precise_operand(lower ? column[i + 8] : column[i]);
  }
  Mma::sync();
}

}  // namespace flbench::linear_attention
