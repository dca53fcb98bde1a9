// SPDX-License-Identifier: Apache-2.0
// The causal convolution on a strip: a few channels, over a run of rows. The bound is memory
// bandwidth. Against the baseline, the weights and the window stay in registers, so each element is
// read once, and the backward gives dx and the weights' gradients in that same pass.
//
// `Lanes` is the device's access to those channels:
//   V, Raw                      a value for each channel, and the same as it is loaded
//   load, widen, store          neighbouring elements
//   prefetch                    the same elements, into a cache
//   gather                      elements that lie a stride apart
//   load_taps                   each channel's weights, as a value for each tap
//   store_taps                  the reverse, for write_final_state() and step() alone
//   store_f32                   for the weights' partial gradients
//   fma, silu, silu_backward    the arithmetic
#pragma once

#include "ops_optimized/common/polynomial.h"
#include "ops_spec/convolution/kernel_operands.h"

namespace flbench::convolution {

constexpr int MAX_WIDTH = 4;

/// Calls `body(std::integral_constant<int, width>{})`.
template <int WIDTH = MAX_WIDTH, class Body>
KernelResult dispatch_width(int64_t width, Body body) {
  if (width == WIDTH) return body(std::integral_constant<int, WIDTH>{});
  if constexpr (WIDTH > 1) return dispatch_width<WIDTH - 1>(width, body);
  return declined("the width is over 4");
}

template <class T, class Lanes, int WIDTH, bool BACKWARD>
class Strip {
 public:
  FLBENCH_INLINE Strip(const Convolution<T>& c, int64_t channel, Lanes lanes)
      : c_(c), channel_(channel), lanes_(lanes) {
    lanes.load_taps(c.weight + channel * WIDTH, weights_);
    bias_ = c.bias == nullptr ? V(0) : lanes.gather(c.bias + channel, 1);
    each<WIDTH + 1>([&](int tap) { sums_[tap] = 0; });
  }

  FLBENCH_INLINE void run(int64_t first, int64_t last) {
    while (first < last) {
      const Sequence s = c_.sequence_of(first);
      const int64_t stop = s.end < last ? s.end : last;
      if (s.index < c_.sequences) {
        slide(s, first, static_cast<int>(stop - first));
      } else {
        for (int64_t row = first; row < stop; ++row) lanes_.store(0, c_.out + at(row));
      }
      first = stop;
    }
  }

  /// As [WIDTH + 1, channels]: the gradients of the taps, and then of the bias.
  FLBENCH_INLINE void store_sums(float* target) const {
    each<WIDTH + 1>([&](int tap) { lanes_.store_f32(sums_[tap], target + at(tap)); });
  }

  FLBENCH_INLINE void write_final_state(const Sequence& s) const {
    V inputs[WIDTH];
    each<WIDTH>([&](int tap) { inputs[tap] = earlier_input(s, s.end - WIDTH + tap); });
    lanes_.store_taps(inputs, c_.final_state + c_.in_state(s, channel_));
  }

  /// A decoding step: the row is a whole sequence, with both of its states. A state has the
  /// weight's layout, so all the loads are vectors and are in flight together.
  FLBENCH_INLINE void step(int64_t row) const {
    const int64_t in_state = at(row) * WIDTH;
    V inputs[WIDTH];
    lanes_.load_taps(c_.state + in_state, inputs);
    each<WIDTH - 1>([&](int tap) { inputs[tap] = inputs[tap + 1]; });
    inputs[WIDTH - 1] = lanes_.widen(lanes_.load(c_.x + at(row)));
    V inner = bias_;
    each<WIDTH>([&](int tap) { inner = Lanes::fma(weights_[tap], inputs[tap], inner); });
    lanes_.store(c_.has_silu ? Lanes::silu(inner) : inner, c_.out + at(row));
    lanes_.store_taps(inputs, c_.final_state + in_state);
  }

 private:
  using V = typename Lanes::V;
  /// The rows that are loaded together, one group ahead of the arithmetic.
  static constexpr int GROUP = 4;
  /// A row of dx is whole once the last result that read that row has been passed.
  static constexpr int LAG = BACKWARD ? WIDTH - 1 : 0;

  struct Loaded {
    typename Lanes::Raw x[GROUP], dy[BACKWARD ? GROUP : 1];
  };

  /// How far a run has come. It writes `count` rows, and reads `readable`.
  struct Cursor {
    /// Whether this group and the next are whole.
    FLBENCH_INLINE bool is_interior() const { return done + 2 * GROUP <= readable; }

    int64_t element;
    int done, count, readable;
    Loaded next;
  };

  /// Unrolled, so that the arrays stay in registers.
  template <int COUNT, class Body>
  FLBENCH_INLINE static void each(Body body) {
    if constexpr (COUNT > 0) {
      each<COUNT - 1>(body);
      body(COUNT - 1);
    }
  }

  FLBENCH_INLINE int64_t at(int64_t row) const { return row * c_.channels + channel_; }

  FLBENCH_INLINE V earlier_input(const Sequence& s, int64_t row) const {
    if (row >= s.begin && row >= 0) return lanes_.widen(lanes_.load(c_.x + at(row)));
    if (c_.state == nullptr || row < s.begin - WIDTH) return 0;
    return lanes_.gather(c_.state + c_.in_state(s, channel_) + WIDTH + row - s.begin, WIDTH);
  }

  /// Loads the first `count` rows of a group, from the element `first`.
  FLBENCH_INLINE void load(Loaded& into, int64_t first, int count) const {
    each<GROUP>([&](int i) {
      if (i >= count) return;
      into.x[i] = lanes_.load(c_.x + first + i * c_.channels);
      if constexpr (BACKWARD) into.dy[i] = lanes_.load(c_.dy + first + i * c_.channels);
    });
  }

  /// The backward has too few threads, and no spare register, to keep more loads in flight.
  FLBENCH_INLINE void prefetch(int64_t first) const {
    each<GROUP>([&](int i) {
      Lanes::prefetch(c_.x + first + i * c_.channels);
      Lanes::prefetch(c_.dy + first + i * c_.channels);
    });
  }

  FLBENCH_INLINE void start_window(const Sequence& s, int64_t first) {
    each<WIDTH>([&](int tap) { window_[tap] = pending_[tap] = 0; });
    if (first - (WIDTH - 1) < s.begin) {
      each<WIDTH - 1>([&](int i) { window_[i + 1] = earlier_input(s, first + i + 1 - WIDTH); });
      return;
    }
    // With no branch between them, these loads are in flight together.
    each<WIDTH - 1>([&](int i) {
      window_[i + 1] = lanes_.widen(lanes_.load(c_.x + at(first + i + 1 - WIDTH)));
    });
  }

  /// Writes `count` rows of one sequence.
  FLBENCH_INLINE void slide(const Sequence& s, int64_t first, int count) {
    const int readable =
        s.end - first < count + LAG ? static_cast<int>(s.end - first) : count + LAG;
    Cursor cursor{at(first), 0, count, readable, {}};
    load(cursor.next, cursor.element, readable);
    start_window(s, first);
    while (cursor.done < count + LAG) {
      advance<false>(cursor, c_.has_silu);
      while (c_.has_silu && cursor.is_interior()) advance<true>(cursor, true);
      while (!c_.has_silu && cursor.is_interior()) advance<true>(cursor, false);
    }
  }

  /// Takes one group of rows. In the interior of a run that needs no test, and so no branch.
  template <bool IS_INTERIOR>
  FLBENCH_INLINE void advance(Cursor& cursor, bool has_silu) {
    const Loaded loaded = cursor.next;
    load(cursor.next, cursor.element + GROUP * c_.channels,
         IS_INTERIOR ? GROUP : cursor.readable - cursor.done - GROUP);
    if (BACKWARD && IS_INTERIOR && cursor.done + 3 * GROUP <= cursor.readable)
      prefetch(cursor.element + 2 * GROUP * c_.channels);
    each<GROUP>([&](int i) {
      const int step = cursor.done + i;
      T* target = c_.out + (cursor.element + (i - LAG) * c_.channels);
      each<WIDTH - 1>([&](int tap) { window_[tap] = window_[tap + 1]; });
      window_[WIDTH - 1] = lanes_.widen(loaded.x[i]);
      V inner = bias_;
      each<WIDTH>([&](int tap) { inner = Lanes::fma(weights_[tap], window_[tap], inner); });
      if constexpr (BACKWARD) {
        const V dy = lanes_.widen(loaded.dy[i]);
        const V gradient = !IS_INTERIOR && step >= cursor.readable ? V(0)
                           : has_silu                              ? Lanes::silu_backward(dy, inner)
                                                                   : dy;
        if (IS_INTERIOR || step < cursor.count) {
          each<WIDTH>(
              [&](int tap) { sums_[tap] = Lanes::fma(gradient, window_[tap], sums_[tap]); });
          sums_[WIDTH] = Lanes::fma(gradient, 1, sums_[WIDTH]);
        }
        each<WIDTH>([&](int tap) {
          pending_[tap] =
              Lanes::fma(gradient, weights_[tap], tap + 1 < WIDTH ? pending_[tap + 1] : 0);
        });
        if (IS_INTERIOR || (step >= LAG && step < cursor.count + LAG))
          lanes_.store(pending_[0], target);
      } else if (IS_INTERIOR || step < cursor.count) {
        lanes_.store(has_silu ? Lanes::silu(inner) : inner, target);
      }
    });
    cursor.done += GROUP;
    cursor.element += GROUP * c_.channels;
  }

  const Convolution<T>& c_;
  int64_t channel_;
  Lanes lanes_;
  V weights_[WIDTH], bias_, sums_[WIDTH + 1];
  V window_[WIDTH], pending_[WIDTH];
};

/// What the states take for one channel of a sequence. In the backward it follows the strips, since
/// it writes the last rows of dx again, with the final state's gradient.
template <class T, class Slope>
FLBENCH_INLINE void finish_sequence(const Convolution<T>& c, int64_t index, int64_t channel,
                                    Slope slope) {
  const Sequence s = c.sequence(index);
  if (c.final_state != nullptr) c.write_final_state(s, channel);
  if (c.dstate != nullptr) c.write_dstate(s, channel, slope);
  for (int64_t row = s.end - c.width; c.dfinal != nullptr && row < s.end; ++row) {
    if (row >= s.begin)
      c.out[row * c.channels + channel] = T(c.input_gradient(s, row, channel, slope));
  }
}

/// Sums what every `step`th run from `first` stored, for element `i` of [width + 1, channels].
template <class T>
FLBENCH_INLINE float sum_of_runs(const Convolution<T>& c, const float* partial, int64_t runs,
                                 int64_t i, int64_t first = 0, int64_t step = 1) {
  constexpr int IN_FLIGHT = 16;
  const int64_t stride = (c.width + 1) * c.channels;
  float sum = 0;
  for (; first < runs; first += IN_FLIGHT * step) {
    float parts[IN_FLIGHT];
    for (int n = 0; n < IN_FLIGHT; ++n)
      parts[n] = first + n * step < runs ? partial[(first + n * step) * stride + i] : 0;
    for (const float part : parts) sum += part;
  }
  return sum;
}

template <class T>
FLBENCH_INLINE void store_weight_gradient(const Convolution<T>& c, int64_t i, float sum) {
  const int64_t tap = i / c.channels;
  if (tap < c.width) c.dweight[i % c.channels * c.width + tap] = T(sum);
  if (tap == c.width && c.dbias != nullptr) c.dbias[i % c.channels] = T(sum);
}

}  // namespace flbench::convolution
