// SPDX-License-Identifier: Apache-2.0
// 16 columns of a state, or of its gradient, in one team's registers as fp32.
//
// Everything here is transposed, with value columns for rows. The state is then the left operand of
// each product that reads it and the sum of each that writes it, so it never leaves the registers,
// and teams have nothing to tell one another.
#pragma once

#include "ops_optimized/linear_attention/gpu/packet.cuh"
#include "ops_optimized/linear_attention/gpu/strip.cuh"

namespace flbench::linear_attention {

/// Some columns of a matrix in global memory, which has a row for each channel.
template <class Float>
struct StateColumns {
  Float* matrix;  ///< Null for zeros, or for nowhere.
  int rows, columns, first;
};

/// `P` is TeamProducts or GroupProducts. `BY_STEPS` is of the packets' tiles.
template <class P, int SQUARES, bool BY_STEPS = false>
class State {
 public:
  using E = typename P::Engine;

  struct Step {
    Sums written;  ///< U, or going back, the gradient of what the probes read.
    Sums result;   ///< The output, or going back, the gradient of the values.
  };

  __device__ void load(const StateColumns<const float>& from) {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) sums_[s] = {};
    each(from, [](float& own, const float& element) { own = element; });
  }

  __device__ void store(const StateColumns<float>& to) {
    each(to, [](float& own, float& element) { element = own; });
  }

  /// Adds these columns of the identity.
  __device__ void add_identity(int first_column) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int offset = first_column + Strip<E>::column_of(Sums::row(i)) - Sums::column(i);
#pragma unroll
      for (int s = 0; s < SQUARES; ++s) sums_[s].x[i] += offset == s * SIDE ? 1 : 0;
    }
  }

  /// Rounded, with a square for each lane in turn.
  __device__ void keep(Square<E>* squares) const {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) squares[s * TEAM + own_lane()] = Square<E>::of(sums_[s]);
  }

  /// Through one chunk. Without `asks` there is no result. settle() must follow.
  __device__ Step advance(Rule rule, bool asks, const Packet<E>& c, const Square<E>& values) {
    Rounded rounded;
    round(rounded);
    Sums probed = {};
    Step step = {values.sums(), {}};
    decay(c);  // any later, and the compiler would wait for the read first
    if (rule != Rule::Bonus) read(probed, rounded, c.tile(PROBES));
    // The compiler moves no load above a wait, so they come early.
    const float4 of_probes = Sums::own_of(c.factors(OF_PROBES));
    const float4 of_solved = Sums::own_of(c.factors(OF_SOLVED));
    const Sums inverse = rule == Rule::Bonus ? Sums{} : Sums::load(c.matrix(PROBES_SOLVED));
    const Sums given = step.written;
    if (rule != Rule::Bonus) {
      Sums known = rule == Rule::Delta ? given : Sums{};
      if (rule == Rule::LowRank)
        E::multiply_fine(known, given, Sums::load(c.matrix(PROBES_DIRECT)));
      P::collect(probed);
      step.written = {};
      E::multiply_fine(step.written, probed.times(of_probes).plus(known), inverse);
    }
    float4 of_asks = {};
    Sums within = {};
    if (asks) {
      of_asks = Sums::own_of(c.factors(OF_ASKS));
      read(step.result, rounded, c.tile(ASKS));
      within = Sums::load(c.matrix(ASKS_SOLVED));
    }
    if (rule == Rule::LowRank) write(values, c.tile(DIRECT));
    write_finely(step.written.times(of_solved), c.tile(SOLVED));
    if (!asks) return step;
    Sums own = {};
    E::multiply_fine(own, step.written, within);
    if (rule == Rule::LowRank) E::multiply_fine(own, given, Sums::load(c.matrix(ASKS_DIRECT)));
    P::template collect<1>(step.result);
    return {step.written, step.result.times(of_asks).plus(own)};
  }

  /// The transpose of advance(): readers write, and writers read.
  __device__ Step retreat(Rule rule, const Packet<E>& c, const Square<E>& dout) {
    const Sums given = dout.sums();
    Rounded rounded;
    round(rounded);
    Sums solved = {};
    Step step = {};
    // Similar keys erase the state's gradient in their own direction only, so they find far less
    // there than it holds, and what rounding loses counts.
    const bool reads_rest = E::ROUNDS && rule != Rule::Bonus;
    if (!reads_rest) decay(c);
    read(solved, rounded, c.tile(SOLVED));
    if (rule == Rule::LowRank) read(step.result, rounded, c.tile(DIRECT));
    P::collect(solved, step.result);
    if (reads_rest) {
#pragma unroll
      for (int s = 0; s < SQUARES; ++s) rounded[s] = rest_of(sums_[s], rounded[s]);
      decay(c);
      Sums finer[2] = {};
      read(finer[0], rounded, c.tile(SOLVED));
      if (rule == Rule::LowRank) read(finer[1], rounded, c.tile(DIRECT));
      P::collect(finer);
      solved = solved.plus(finer[0]);
      step.result = step.result.plus(finer[1]);
    }
    write_finely(given.times(Sums::own_of(c.factors(OF_ASKS))), c.tile(ASKS));
    solved = solved.times(Sums::own_of(c.factors(OF_SOLVED)));
    E::multiply_fine(solved, given, Sums::load_turned(c.matrix(ASKS_SOLVED)));
    if (rule == Rule::Bonus) return {solved, solved};
    E::multiply_fine(step.written, solved, Sums::load_turned(c.matrix(PROBES_SOLVED)));
    write_finely(step.written.times(Sums::own_of(c.factors(OF_PROBES))), c.tile(PROBES));
    if (rule == Rule::Delta) return {step.written, step.written};
    E::multiply_fine(step.result, step.written, Sums::load_turned(c.matrix(PROBES_DIRECT)));
    E::multiply_fine(step.result, given, Sums::load_turned(c.matrix(ASKS_DIRECT)));
    return step;
  }

  /// Returns once the chunk's writes are in the state, and its packet is free.
  __device__ void settle() { P::collect(sums_); }

 private:
  using Tile = const typename E::Element*;
  using Rounded = Square<E>[SQUARES];

  template <class Float, class Visit>
  __device__ void each(const StateColumns<Float>& some, Visit visit) {
    if (some.matrix == nullptr) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = some.first + Strip<E>::column_of(Sums::row(i));
      const int rows = column < some.columns ? some.rows - Sums::column(i) : 0;
      Float* first = some.matrix + Sums::column(i) * some.columns + column;
#pragma unroll
      for (int s = 0; s < SQUARES; ++s) {
        if (s * SIDE < rows) visit(sums_[s].x[i], first[s * SIDE * some.columns]);
      }
    }
  }

  __device__ void round(Rounded& rounded) const {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) rounded[s] = Square<E>::of(sums_[s]);
  }

  __device__ static Square<E> rest_of(const Sums& sums, const Square<E>& rounded) {
    return Square<E>::of(sums.plus(rounded.sums(), -1));
  }

  __device__ static void read(Sums& found, Rounded& rounded, Tile tile) {
    P::template read<BY_STEPS>(found, rounded, tile);
  }

  /// With BY_STEPS, the channels share the first total.
  __device__ void decay(const Packet<E>& c) {
    const float shared = c.totals()[0];
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
      if constexpr (BY_STEPS) {
#pragma unroll
        for (float& sum : sums_[s].x) sum *= shared;
      } else {
        sums_[s] = sums_[s].times(Sums::own_of(c.totals() + s * SIDE));
      }
    }
  }

  __device__ void write(const Square<E>& what, Tile tile) {
    Square<E> parts[] = {what};
    P::template write<BY_STEPS>(sums_, parts, tile);
  }

  /// Writes what rounding loses too. Under similar keys, a chunk's writes nearly cancel.
  __device__ void write_finely(const Sums& what, Tile tile) {
    const auto rounded = Square<E>::of(what);
    if constexpr (E::ROUNDS) {
      Square<E> parts[] = {rounded, rest_of(what, rounded)};
      P::template write<BY_STEPS>(sums_, parts, tile);
    } else {
      write(rounded, tile);
    }
  }

  Sums sums_[SQUARES];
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
