// SPDX-License-Identifier: Apache-2.0
// The causal convolution, as its kernels see it. Every operand is contiguous, and all but the
// offsets have one type.
//
//   causal_conv1d            inputs: x, weight, bias, state, offsets
//                            outputs: y, the final state
//   causal_conv1d_backward   inputs: those, dy, the final state's gradient
//                            outputs: dx, dweight, dbias, dstate
//
// x and y are [batch, tokens, channels], the weight is [channels, width], and a state is
// [sequences, channels, width]: the last inputs, oldest first. The offsets are int64. The bias, the
// states, the offsets and their gradients may be absent. The scalar says whether SiLU follows.
#pragma once

#include "flbench/kernel.h"

namespace flbench::convolution {

/// Some rows of x, counted through the whole batch.
struct Sequence {
  int64_t index, begin, end;
};

template <class T>
struct Convolution {
  explicit Convolution(const KernelCall& call)
      : x(call.inputs[0].as<T>()),
        weight(call.inputs[1].as<T>()),
        bias(call.inputs[2].as<T>()),
        state(call.inputs[3].as<T>()),
        offsets(call.inputs[4].as<int64_t>()),
        length(call.inputs[0].sizes[1]),
        rows(call.inputs[0].sizes[0] * length),
        sequences(offsets == nullptr ? call.inputs[0].sizes[0] : call.inputs[4].sizes[0] - 1),
        channels(call.inputs[1].sizes[0]),
        width(call.inputs[1].sizes[1]),
        has_silu(call.scalars[0].integer != 0),
        out(call.outputs[0].as<T>()) {
    if (call.output_count == 2) {
      final_state = call.outputs[1].as<T>();
      return;
    }
    dy = call.inputs[5].as<T>();
    dfinal = call.inputs[6].as<T>();
    dweight = call.outputs[1].as<T>();
    dbias = call.outputs[2].as<T>();
    dstate = call.outputs[3].as<T>();
  }

  /// Wrong offsets never lead out of range.
  FLBENCH_HOST_DEVICE Sequence sequence(int64_t index) const {
    if (offsets == nullptr) return {index, index * length, (index + 1) * length};
    const int64_t end = clamped(offsets[index + 1], rows);
    return {index, clamped(offsets[index], end), end};
  }

  /// The rows after the last offset have the index `sequences`. Their results are 0.
  FLBENCH_HOST_DEVICE Sequence sequence_of(int64_t row) const {
    if (offsets == nullptr) return sequence(row / length);
    if (row >= offsets[sequences]) return {sequences, row, rows};
    int64_t low = 0;
    for (int64_t high = sequences; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (offsets[middle] <= row ? low : high) = middle;
    }
    return sequence(low);
  }

  FLBENCH_HOST_DEVICE bool has_right_offsets(int64_t index) const {
    return offsets == nullptr ||
           (offsets[0] == 0 && offsets[index] <= offsets[index + 1] && offsets[index + 1] <= rows);
  }

  /// Before the sequence begins, it is from the state.
  FLBENCH_HOST_DEVICE float input(const Sequence& s, int64_t row, int64_t channel) const {
    if (row >= s.begin) return float(x[row * channels + channel]);
    return state == nullptr ? 0 : float(state[in_state(s, channel) + width + row - s.begin]);
  }

  /// What goes into the activation.
  FLBENCH_HOST_DEVICE float filtered(const Sequence& s, int64_t row, int64_t channel) const {
    float sum = bias == nullptr ? 0 : float(bias[channel]);
    for (int64_t tap = 0; tap < width; ++tap)
      sum += float(weight[channel * width + tap]) * input(s, row + 1 + tap - width, channel);
    return sum;
  }

  /// Of that input, which may be from the state. `slope` is SiLU's.
  template <class Slope>
  FLBENCH_HOST_DEVICE float input_gradient(const Sequence& s, int64_t row, int64_t channel,
                                           Slope slope) const {
    float sum = 0;
    for (int64_t tap = 0; tap < width; ++tap) {
      const int64_t user = row + width - 1 - tap;
      if (user < s.begin || user >= s.end) continue;
      sum += float(weight[channel * width + tap]) * float(dy[user * channels + channel]) *
             (has_silu ? slope(filtered(s, user, channel)) : 1);
    }
    const bool is_in_final = dfinal != nullptr && row >= s.end - width;
    return is_in_final ? sum + float(dfinal[in_state(s, channel) + width + row - s.end]) : sum;
  }

  FLBENCH_HOST_DEVICE void write_final_state(const Sequence& s, int64_t channel) const {
    for (int64_t tap = 0; tap < width; ++tap)
      final_state[in_state(s, channel) + tap] = T(input(s, s.end - width + tap, channel));
  }

  template <class Slope>
  FLBENCH_HOST_DEVICE void write_dstate(const Sequence& s, int64_t channel, Slope slope) const {
    for (int64_t tap = 0; tap < width; ++tap)
      dstate[in_state(s, channel) + tap] =
          T(input_gradient(s, s.begin - width + tap, channel, slope));
  }

  FLBENCH_HOST_DEVICE int64_t in_state(const Sequence& s, int64_t channel) const {
    return (s.index * channels + channel) * width;
  }

  const T *x, *weight, *bias, *state;
  const int64_t* offsets;
  int64_t length, rows, sequences, channels, width;
  bool has_silu;
  T* out;  ///< y or dx.
  T* final_state = nullptr;
  const T *dy = nullptr, *dfinal = nullptr;
  T *dweight = nullptr, *dbias = nullptr, *dstate = nullptr;

 private:
  FLBENCH_HOST_DEVICE static int64_t clamped(int64_t value, int64_t most) {
    return value < 0 ? 0 : value > most ? most : value;
  }
};

}  // namespace flbench::convolution
