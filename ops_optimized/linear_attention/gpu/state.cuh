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

/// `BY_STEPS`: the packets' squares are steps by channels.
template <class E, int SQUARES, bool BY_STEPS = false>
class State {
 public:
  struct Step {
    Sums written;  ///< U, or going back, the gradient of what the probes read.
    Sums result;   ///< The output, or going back, the gradient of the values.
  };

  __device__ State(const Recurrence& p, int64_t sequence, int head, int first_column)
      : p_(p), first_(p.state_at(sequence, head)), first_column_(first_column) {}

  /// Null gives zeros.
  __device__ void load(const float* states) {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) sums_[s] = {};
    if (states != nullptr) each([&](float& own, int at) { own = states[first_ + at]; });
  }

  __device__ void store(float* states) {
    if (states != nullptr) each([&](float& own, int at) { states[first_ + at] = own; });
  }

  /// Rounded, with a square for each lane in turn.
  __device__ void keep(Square<E>* squares) const {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) squares[s * TEAM + own_lane()] = Square<E>::of(sums_[s]);
  }

  /// Through one chunk. Without `asks` there is no result.
  __device__ Step advance(Rule rule, bool asks, const Packet<E>& c, const Square<E>& values) {
    const Sums given = values.sums();
    Sums probed = {};
    Step step = {given, {}};
    if (rule != Rule::Bonus) {
      asks ? read(c.tile(PROBES), probed, c.tile(ASKS), step.result) : read(c.tile(PROBES), probed);
      probed = probed.times(c.factors(OF_PROBES));
      if (rule == Rule::Delta) probed = probed.plus(given);
      if (rule == Rule::LowRank)
        E::multiply_fine(probed, given, Sums::load(c.matrix(PROBES_DIRECT)));
      step.written = {};
      E::multiply_fine(step.written, probed, Sums::load(c.matrix(PROBES_SOLVED)));
    } else if (asks) {
      read(c.tile(ASKS), step.result);
    }
    decay(c);
    if (rule == Rule::LowRank) write(c.tile(DIRECT), values);
    write_finely(c.tile(SOLVED), step.written.times(c.factors(OF_SOLVED)));
    if (!asks) return step;
    step.result = step.result.times(c.factors(OF_ASKS));
    E::multiply_fine(step.result, step.written, Sums::load(c.matrix(ASKS_SOLVED)));
    if (rule == Rule::LowRank)
      E::multiply_fine(step.result, given, Sums::load(c.matrix(ASKS_DIRECT)));
    return step;
  }

  /// The transpose of advance(): readers write, and writers read.
  __device__ Step retreat(Rule rule, const Packet<E>& c, const Square<E>& dout) {
    const Sums given = dout.sums();
    Sums solved = {};
    Step step = {};
    rule == Rule::LowRank ? read(c.tile(SOLVED), solved, c.tile(DIRECT), step.result)
                          : read(c.tile(SOLVED), solved);
    if (rule != Rule::Bonus) read_rest(c.tile(SOLVED), solved);
    solved = solved.times(c.factors(OF_SOLVED));
    E::multiply_fine(solved, given, Sums::load_turned(c.matrix(ASKS_SOLVED)));
    decay(c);
    write_finely(c.tile(ASKS), given.times(c.factors(OF_ASKS)));
    if (rule == Rule::Bonus) return {solved, solved};
    E::multiply_fine(step.written, solved, Sums::load_turned(c.matrix(PROBES_SOLVED)));
    write_finely(c.tile(PROBES), step.written.times(c.factors(OF_PROBES)));
    if (rule == Rule::Delta) return {step.written, step.written};
    E::multiply_fine(step.result, step.written, Sums::load_turned(c.matrix(PROBES_DIRECT)));
    E::multiply_fine(step.result, given, Sums::load_turned(c.matrix(ASKS_DIRECT)));
    return step;
  }

 private:
  using Tile = const typename E::Element*;

  template <class Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = first_column_ + Strip<E>::column_of(Sums::row(i));
#pragma unroll
      for (int s = 0; s < SQUARES; ++s) {
        const int channel = s * SIDE + Sums::column(i);
        if (column < p_.value_width && channel < p_.width)
          visit(sums_[s].x[i], channel * p_.value_width + column);
      }
    }
  }

  __device__ void read(Tile tile, Sums& found) const {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s)
      E::multiply(found, Square<E>::of(sums_[s]),
                  E::template read<!BY_STEPS, true>(tile + s * AREA));
  }

  __device__ void read(Tile tile, Sums& found, Tile other, Sums& by_other) const {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
      const auto rounded = Square<E>::of(sums_[s]);
      E::multiply(found, rounded, E::template read<!BY_STEPS, true>(tile + s * AREA));
      E::multiply(by_other, rounded, E::template read<!BY_STEPS, true>(other + s * AREA));
    }
  }

  /// Adds what rounding loses. Similar keys erase the state's gradient in their own direction only,
  /// so they find far less there than it holds.
  __device__ void read_rest(Tile tile, Sums& found) const {
#pragma unroll
    for (int s = 0; s < (E::ROUNDS ? SQUARES : 0); ++s)
      E::multiply(found, rest_of(sums_[s]), E::template read<!BY_STEPS, true>(tile + s * AREA));
  }

  __device__ static Square<E> rest_of(const Sums& sums) {
    return Square<E>::of(sums.plus(Square<E>::of(sums).sums(), -1));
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
        sums_[s] = sums_[s].times(c.totals() + s * SIDE);
      }
    }
  }

  __device__ void write(Tile tile, const Square<E>& what) {
#pragma unroll
    for (int s = 0; s < SQUARES; ++s)
      E::multiply(sums_[s], what, E::template read<BY_STEPS, true>(tile + s * AREA));
  }

  /// Writes what rounding loses too. Under similar keys, a chunk's writes nearly cancel.
  __device__ void write_finely(Tile tile, const Sums& what) {
    const auto rounded = Square<E>::of(what);
    const auto rest = rest_of(what);
#pragma unroll
    for (int s = 0; s < SQUARES; ++s) {
      const Square<E> vectors = E::template read<BY_STEPS, true>(tile + s * AREA);
      E::multiply(sums_[s], rounded, vectors);
      if constexpr (E::ROUNDS) E::multiply(sums_[s], rest, vectors);
    }
  }

  const Recurrence& p_;
  int64_t first_;
  int first_column_;
  Sums sums_[SQUARES];
};

/// The nth chunk of a sequence's steps.
__device__ inline Span chunk_of(Span steps, int n) {
  return {steps.first + n * CHUNK, max(0, min(CHUNK, steps.count - n * CHUNK))};
}

}  // namespace flbench::linear_attention
