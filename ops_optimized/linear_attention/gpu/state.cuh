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

/// `P` is TeamProducts or GroupProducts. `BY_STEPS` is of the packets' tiles.
template <class P, int SQUARES, bool BY_STEPS = false>
class State {
 public:
  using E = typename P::Engine;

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

  /// Through one chunk. Without `asks` there is no result. settle() must follow.
  __device__ Step advance(Rule rule, bool asks, const Packet<E>& c, const Square<E>& values) {
    Rounded rounded;
    round(rounded);
    Sums probed = {};
    Step step = {values.sums(), {}};
    decay(c);  // any later, and the compiler would wait for the read first
    if (rule != Rule::Bonus) read(probed, rounded, c.tile(PROBES));
    if (rule != Rule::Bonus) P::collect(probed);
    if (asks) read(step.result, rounded, c.tile(ASKS));
    const Sums given = step.written;
    if (rule != Rule::Bonus) {
      probed = probed.times(c.factors(OF_PROBES));
      if (rule == Rule::Delta) probed = probed.plus(given);
      if (rule == Rule::LowRank)
        E::multiply_fine(probed, given, Sums::load(c.matrix(PROBES_DIRECT)));
      step.written = {};
      E::multiply_fine(step.written, probed, Sums::load(c.matrix(PROBES_SOLVED)));
    }
    if (asks) P::collect(step.result);
    if (rule == Rule::LowRank) write(values, c.tile(DIRECT));
    write_finely(step.written.times(c.factors(OF_SOLVED)), c.tile(SOLVED));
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
    write_finely(given.times(c.factors(OF_ASKS)), c.tile(ASKS));
    solved = solved.times(c.factors(OF_SOLVED));
    E::multiply_fine(solved, given, Sums::load_turned(c.matrix(ASKS_SOLVED)));
    if (rule == Rule::Bonus) return {solved, solved};
    E::multiply_fine(step.written, solved, Sums::load_turned(c.matrix(PROBES_SOLVED)));
    write_finely(step.written.times(c.factors(OF_PROBES)), c.tile(PROBES));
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
        sums_[s] = sums_[s].times(c.totals() + s * SIDE);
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
