// SPDX-License-Identifier: Apache-2.0
// The causal convolution on a strip: a few channels, over a run of rows. The bound is memory
// bandwidth. Against the baseline, the weights and the window stay in registers, so each element is
// read once, and the backward gives dx and the weights' gradients in that same pass.
//
// `Lanes` is the device's access to those channels:
//   V, Raw                      a value for each channel, and the same as it is loaded
//   load, widen, store          neighbouring elements
//   request, commit, await      start the loads of a group of rows, and wait for the group before
//   stage, take                 one of two places for a group of x and dy, and a row that has come
//   gather                      elements that lie a stride apart
//   load_taps                   each channel's weights, as a value for each tap
//   store_taps                  the reverse, for write_final_state() and step() alone
//   fma, silu, silu_backward    the arithmetic
#pragma once

#include "ops_optimized/common/polynomial.h"
#include "ops_spec/convolution/kernel_operands.h"

namespace flbench::convolution {

constexpr int MAX_WIDTH = 4;
/// The rows that are requested together, one group ahead of the arithmetic.
constexpr int GROUP = 4;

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
  using V = typename Lanes::V;
  using Raw = typename Lanes::Raw;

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

  /// The forward of rows that are already loaded, after the WIDTH - 1 before them.
  template <int LOADED>
  FLBENCH_INLINE void run(int64_t first, const Raw (&xs)[LOADED]) {
    constexpr int ROWS = LOADED - (WIDTH - 1);
    const Sequence s = c_.sequence_of(first);
    if (s.index == c_.sequences || s.end < first + ROWS) return run(first, first + ROWS);
    each<WIDTH - 1>([&](int i) { window_[i + 1] = lanes_.widen(xs[i]); });
    if (first - (WIDTH - 1) < s.begin) start_window(s, first);
    const auto write = [&](auto activation) {
      each<ROWS>([&](int i) {
        lanes_.store(activation(filter(xs[i + WIDTH - 1])), c_.out + at(first) + i * c_.channels);
      });
    };
    c_.has_silu ? write([](const V& x) { return Lanes::silu(x); })
                : write([](const V& x) { return x; });
  }

  /// A tap's gradient over the rows so far. After the last tap comes the bias.
  FLBENCH_INLINE const V& sum(int tap) const { return sums_[tap]; }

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
  /// A row of dx is whole once the last result that read that row has been passed.
  static constexpr int LAG = BACKWARD ? WIDTH - 1 : 0;

  /// How far a run has come. It writes `count` rows, and reads `readable`.
  struct Cursor {
    FLBENCH_INLINE bool is_interior() const { return done + GROUP <= count; }

    const T *x, *dy;  ///< The next row to request.
    T* out;           ///< The next to write, which is LAG rows behind.
    int done, count, readable;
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

  /// The readable rows of the group that starts at `step`.
  FLBENCH_INLINE void request(Cursor& cursor, int step) const {
    const auto stage = Lanes::stage((step & GROUP) != 0);
    each<GROUP>([&](int i) {
      if (step + i < cursor.readable) {
        lanes_.request(stage, i, cursor.x);
        if constexpr (BACKWARD) lanes_.request(stage, GROUP + i, cursor.dy);
      }
      cursor.x += c_.channels;
      if constexpr (BACKWARD) cursor.dy += c_.channels;
    });
    Lanes::commit();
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

  /// Moves the window on by a row. Returns what goes into the activation.
  FLBENCH_INLINE V filter(const Raw& x) {
    each<WIDTH - 1>([&](int tap) { window_[tap] = window_[tap + 1]; });
    window_[WIDTH - 1] = lanes_.widen(x);
    V inner = bias_;
    each<WIDTH>([&](int tap) { inner = Lanes::fma(weights_[tap], window_[tap], inner); });
    return inner;
  }

  /// Writes `count` rows of one sequence.
  FLBENCH_INLINE void slide(const Sequence& s, int64_t first, int count) {
    const int readable =
        s.end - first < count + LAG ? static_cast<int>(s.end - first) : count + LAG;
    Cursor cursor{c_.x + at(first),
                  BACKWARD ? c_.dy + at(first) : nullptr,
                  c_.out + at(first - LAG),
                  0,
                  count,
                  readable};
    request(cursor, 0);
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
    request(cursor, cursor.done + GROUP);
    Lanes::await();
    const auto stage = Lanes::stage((cursor.done & GROUP) != 0);
    Raw xs[GROUP] = {}, dys[GROUP] = {};
    each<GROUP>([&](int i) {
      if (!IS_INTERIOR && cursor.done + i >= cursor.readable) return;
      const int64_t back = (2 * GROUP - i) * c_.channels;
      xs[i] = lanes_.take(stage, i, cursor.x - back);
      if constexpr (BACKWARD) dys[i] = lanes_.take(stage, GROUP + i, cursor.dy - back);
    });
    each<GROUP>([&](int i) {
      const int step = cursor.done + i;
      T* target = cursor.out;
      cursor.out += c_.channels;
      const V inner = filter(xs[i]);
      if constexpr (BACKWARD) {
        const V dy = lanes_.widen(dys[i]);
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

/// Where the total of Strip::sum() goes, or null.
template <class T>
FLBENCH_INLINE T* weight_gradient(const Convolution<T>& c, int64_t tap, int64_t channel) {
  if (tap < c.width) return c.dweight + channel * c.width + tap;
  return c.dbias == nullptr ? nullptr : c.dbias + channel;
}

}  // namespace flbench::convolution
