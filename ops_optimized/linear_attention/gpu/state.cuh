// SPDX-License-Identifier: Apache-2.0
// The chunk state: 16 value columns of a state, or of its gradient, in one warp's registers as
// fp32.
//
// Everything here is transposed, with value columns for rows. The state is then the A operand of
// each GEMM that reads it and the accumulator of each that writes it. So it never leaves the
// registers, and warps need not communicate.
#pragma once

#include "ops_optimized/linear_attention/gpu/value_tile.cuh"
#include "ops_optimized/linear_attention/gpu/wy_chunk.cuh"

namespace flbench::linear_attention {

/// Some columns of a matrix in global memory, which has a row for each channel.
template <class Float>
struct StateColumns {
  Float* matrix;  ///< If it is null, a load gives zeros and a store does nothing.
  int rows, columns, first;
};

/// `Gemm` is WarpGemm or WarpgroupGemm. `STEP_MAJOR` is the layout of the WyChunk's tiles.
template <class Gemm, int FRAGMENTS, bool STEP_MAJOR = false>
class ChunkState {
 public:
  using Mma = typename Gemm::WarpMma;

  struct Step {
    Acc v_new;   ///< U, or in the backward, the gradient of what the probes read.
    Acc result;  ///< The output, or in the backward, the gradient of the values.
  };

  __device__ void load(const StateColumns<const float>& from) {
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s) acc_[s] = {};
    each(from, [](float& own, const float& element) { own = element; });
  }

  __device__ void store(const StateColumns<float>& to) {
    each(to, [](float& own, float& element) { element = own; });
  }

  /// Adds these columns of the identity.
  __device__ void add_identity(int first_column) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int offset = first_column + ValueTile<Mma>::column_of(Acc::row(i)) - Acc::column(i);
#pragma unroll
      for (int s = 0; s < FRAGMENTS; ++s) acc_[s].values[i] += offset == s * SIDE ? 1 : 0;
    }
  }

  /// Stores the state, rounded, as each lane's fragments in turn.
  __device__ void save(Fragment<Mma>* fragments) const {
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s)
      fragments[s * LOGICAL_WARP + lane()] = Fragment<Mma>::of(acc_[s]);
  }

  /// Takes the state through one chunk. wait_for_writes() must follow.
  __device__ Step forward(Rule rule, bool has_output, const WyChunk<Mma>& c,
                          const Fragment<Mma>& values) {
    Rounded rounded;
    round(rounded);
    Acc probed = {};
    Step step = {values.widened(), {}};
    decay(c);  // any later, and the compiler would wait for the read first
    if (rule != Rule::Bonus) read(probed, rounded, c.tile(PROBES));
    // The compiler moves no load above a wait, so they come early.
    const float4 probe_scales = Acc::column_scales(c.scales(PROBE_SCALE));
    const float4 solved_scales = Acc::column_scales(c.scales(SOLVED_SCALE));
    const Acc inverse = rule == Rule::Bonus ? Acc{} : Acc::load(c.matrix(PROBES_SOLVED));
    const Acc given = step.v_new;
    if (rule != Rule::Bonus) {
      Acc known = rule == Rule::Delta ? given : Acc{};
      if (rule == Rule::LowRank) Mma::mma_precise(known, given, Acc::load(c.matrix(PROBES_DIRECT)));
      Gemm::wait(probed);
      step.v_new = {};
      Mma::mma_precise(step.v_new, probed.times(probe_scales).plus(known), inverse);
    }
    float4 query_scales = {};
    Acc intra_chunk = {};
    if (has_output) {
      query_scales = Acc::column_scales(c.scales(QUERY_SCALE));
      read(step.result, rounded, c.tile(QUERIES));
      intra_chunk = Acc::load(c.matrix(QUERIES_SOLVED));
    }
    if (rule == Rule::LowRank) write(values, c.tile(DIRECT));
    write_compensated(step.v_new.times(solved_scales), c.tile(SOLVED));
    if (!has_output) return step;
    Acc own = {};
    Mma::mma_precise(own, step.v_new, intra_chunk);
    if (rule == Rule::LowRank) Mma::mma_precise(own, given, Acc::load(c.matrix(QUERIES_DIRECT)));
    Gemm::template wait<1>(step.result);
    return {step.v_new, step.result.times(query_scales).plus(own)};
  }

  /// The transpose of forward(): readers write, and writers read.
  __device__ Step backward(Rule rule, const WyChunk<Mma>& c, const Fragment<Mma>& dout) {
    const Acc given = dout.widened();
    Rounded rounded;
    round(rounded);
    Acc solved = {};
    Step step = {};
    // Similar keys erase the state's gradient in their own direction only, so they find far less
    // there than it holds, and what rounding loses counts.
    const bool reads_residual = Mma::ROUNDS && rule != Rule::Bonus;
    if (!reads_residual) decay(c);
    read(solved, rounded, c.tile(SOLVED));
    if (rule == Rule::LowRank) read(step.result, rounded, c.tile(DIRECT));
    Gemm::wait(solved, step.result);
    if (reads_residual) {
#pragma unroll
      for (int s = 0; s < FRAGMENTS; ++s) rounded[s] = residual(acc_[s], rounded[s]);
      decay(c);
      Acc correction[2] = {};
      read(correction[0], rounded, c.tile(SOLVED));
      if (rule == Rule::LowRank) read(correction[1], rounded, c.tile(DIRECT));
      Gemm::wait(correction);
      solved = solved.plus(correction[0]);
      step.result = step.result.plus(correction[1]);
    }
    write_compensated(given.times(Acc::column_scales(c.scales(QUERY_SCALE))), c.tile(QUERIES));
    solved = solved.times(Acc::column_scales(c.scales(SOLVED_SCALE)));
    Mma::mma_precise(solved, given, Acc::load_transposed(c.matrix(QUERIES_SOLVED)));
    if (rule == Rule::Bonus) return {solved, solved};
    Mma::mma_precise(step.v_new, solved, Acc::load_transposed(c.matrix(PROBES_SOLVED)));
    write_compensated(step.v_new.times(Acc::column_scales(c.scales(PROBE_SCALE))), c.tile(PROBES));
    if (rule == Rule::Delta) return {step.v_new, step.v_new};
    Mma::mma_precise(step.result, step.v_new, Acc::load_transposed(c.matrix(PROBES_DIRECT)));
    Mma::mma_precise(step.result, given, Acc::load_transposed(c.matrix(QUERIES_DIRECT)));
    return step;
  }

  /// Returns once the chunk's writes are in the state, and its WyChunk is free.
  __device__ void wait_for_writes() { Gemm::wait(acc_); }

 private:
  using Tile = const typename Mma::Element*;
  using Rounded = Fragment<Mma>[FRAGMENTS];

  template <class Float, class Visit>
  __device__ void each(const StateColumns<Float>& some, Visit visit) {
    if (some.matrix == nullptr) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = some.first + ValueTile<Mma>::column_of(Acc::row(i));
      const int rows = column < some.columns ? some.rows - Acc::column(i) : 0;
      Float* first = some.matrix + Acc::column(i) * some.columns + column;
#pragma unroll
      for (int s = 0; s < FRAGMENTS; ++s) {
        if (s * SIDE < rows) visit(acc_[s].values[i], first[s * SIDE * some.columns]);
      }
    }
  }

  __device__ void round(Rounded& rounded) const {
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s) rounded[s] = Fragment<Mma>::of(acc_[s]);
  }

  __device__ static Fragment<Mma> residual(const Acc& acc, const Fragment<Mma>& rounded) {
    return Fragment<Mma>::of(acc.plus(rounded.widened(), -1));
  }

  __device__ static void read(Acc& result, Rounded& rounded, Tile tile) {
    Gemm::template read<STEP_MAJOR>(result, rounded, tile);
  }

  /// With STEP_MAJOR, all channels share the first decay.
  __device__ void decay(const WyChunk<Mma>& c) {
    const float shared = c.chunk_decay()[0];
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s) {
      if constexpr (STEP_MAJOR) {
#pragma unroll
        for (float& sum : acc_[s].values) sum *= shared;
      } else {
        acc_[s] = acc_[s].times(Acc::column_scales(c.chunk_decay() + s * SIDE));
      }
    }
  }

  __device__ void write(const Fragment<Mma>& what, Tile tile) {
    Fragment<Mma> parts[] = {what};
    Gemm::template write<STEP_MAJOR>(acc_, parts, tile);
  }

  /// Writes the rounding residual too, since under similar keys a chunk's writes nearly cancel.
  __device__ void write_compensated(const Acc& what, Tile tile) {
    const auto rounded = Fragment<Mma>::of(what);
    if constexpr (Mma::ROUNDS) {
      Fragment<Mma> parts[] = {rounded, residual(what, rounded)};
      Gemm::template write<STEP_MAJOR>(acc_, parts, tile);
    } else {
      write(rounded, tile);
    }
  }

  Acc acc_[FRAGMENTS];
};

/// Some columns of a head's state, among `states` like the operand's.
template <class Float>
__device__ StateColumns<Float> columns_of(const Recurrence& p, Float* states, int64_t sequence,
                                          int head, int first) {
  return {states == nullptr ? nullptr : states + p.state_at(sequence, head), p.width, p.value_width,
          first};
}

/// The nth chunk of a sequence's steps.
__device__ inline Span chunk_of(Span steps, int n) {
  return {steps.first + n * CHUNK, max(0, min(CHUNK, steps.count - n * CHUNK))};
}

}  // namespace flbench::linear_attention
