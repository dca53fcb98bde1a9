// SPDX-License-Identifier: Apache-2.0
// What a kernel of linear attention is given. Every operator of the family has this one form, and
// leaves absent the operands that it has not got.
//
// A head's state S is [width, value width]. With D = diag(exp(gate)), a step is one of:
//   Delta     S = D S;  S += beta k (v - S' k)';  out = scale S' q
//   LowRank   S = D S + b (a' S) + k v';          out = scale S' q
//   Bonus     out = scale (S + diag(u) k v')' q;  S = D S + k v'
// A token is `repeats` steps. Its gate belongs to the first, and its query to the last.
//
// The inputs are in the order of Operand. All are contiguous, and aligned to 16 bytes.
//   QUERY               [batch, tokens, key heads, width]
//   KEY                 [batch, steps, key heads, width]
//   VALUE               [batch, steps, heads, value width]
//   GATE                [batch, tokens, heads, width or 1], in a float type of its own
//   BETA                [batch, steps, heads], likewise
//   PROBE, WRITER       a and b: [batch, steps, heads, width]
//   BONUS               u: f32 [heads, width]
//   LOG_RATE, GATE_BIAS f32 [heads] and [heads, the gate's width]: see Activation
//   STATE, DSTATE       f32 [sequences, heads, width, value width]; absent for zeros
//   OFFSETS             int64 [sequences + 1], in tokens; absent if each batch row is a sequence
//   DOUT                [batch, tokens, heads, value width]
// The forward's outputs are the result and the final state, which may be absent. The backward's
// are the gradients of the inputs up to STATE, in the same places. Rows after the last offset get
// zeros. The scalars are the scale, whether q and k are normalized, and the gate's lower bound.
#pragma once

#include <cmath>

#include "flbench/kernel.h"

/// The operators that have a backward, and those that decode.
#define FLBENCH_EACH_CHUNKED(X, ...)        \
  X(chunk_kda, __VA_ARGS__)                 \
  X(chunk_gated_delta_rule, __VA_ARGS__)    \
  X(chunk_gated_delta_product, __VA_ARGS__) \
  X(chunk_dplr_delta_rule, __VA_ARGS__)     \
  X(chunk_iplr_delta_rule, __VA_ARGS__)     \
  X(chunk_rwkv6, __VA_ARGS__)               \
  X(chunk_rwkv7, __VA_ARGS__)
#define FLBENCH_EACH_RECURRENT(X, ...)             \
  X(fused_recurrent_kda, __VA_ARGS__)              \
  X(fused_recurrent_gated_delta_rule, __VA_ARGS__) \
  X(fused_recurrent_dplr_delta_rule, __VA_ARGS__)  \
  X(fused_recurrent_rwkv7, __VA_ARGS__)
#define FLBENCH_ADD_PASS(op, pass, suffix, ADD, kernel) \
  namespace op##_##pass {                               \
    ADD(#op suffix, kernel);                            \
  }
/// Calls `ADD(name, kernel)` for every primitive of the family.
#define FLBENCH_LINEAR_ATTENTION(ADD, forward, backward, recurrent)               \
  FLBENCH_EACH_CHUNKED(FLBENCH_ADD_PASS, first_pass, "", ADD, forward)            \
  FLBENCH_EACH_CHUNKED(FLBENCH_ADD_PASS, second_pass, "_backward", ADD, backward) \
  FLBENCH_EACH_RECURRENT(FLBENCH_ADD_PASS, first_pass, "", ADD, recurrent)

namespace flbench::linear_attention {

constexpr int MAX_WIDTH = 256;
constexpr int64_t MAX_STEPS = int64_t{1} << 30;
/// Added to a sum of squares before q or k is divided by its root.
constexpr float NORM_EPSILON = 1e-6F;

enum Operand {
  QUERY,
  KEY,
  VALUE,
  GATE,
  BETA,
  PROBE,
  WRITER,
  BONUS,
  LOG_RATE,
  GATE_BIAS,
  STATE,
  OFFSETS,
  DOUT,
  DSTATE,
  OPERANDS
};
constexpr int GRADIENTS = STATE + 1;
enum Result { OUT, FINAL_STATE };

enum class Rule { Delta, LowRank, Bonus };

/// A log decay, and its derivatives by the given gate and by the log of the rate.
struct Activated {
  float log_decay, slope, by_rate;
};

/// Some rows of operands whose batch and tokens are taken as one dimension.
struct Span {
  int64_t first;
  int count;
};

/// Where the sequences lie.
struct Packing {
  /// Whatever the offsets hold, it lies within the operands.
  FLBENCH_HOST_DEVICE Span operator[](int64_t sequence) const {
    if (offsets == nullptr) return {sequence * tokens, tokens};
    const int64_t first = within(offsets[sequence], 0);
    return {first, static_cast<int>(within(offsets[sequence + 1], first) - first)};
  }

  /// Places for chunks of `size`: enough for any offsets. A sequence's chunks take consecutive
  /// ones.
  FLBENCH_HOST_DEVICE int64_t slots(int size, int repeats = 1) const {
    const int64_t steps = int64_t{tokens} * repeats;
    return offsets == nullptr ? sequences * ((steps + size - 1) / size) : steps / size + sequences;
  }

  FLBENCH_HOST_DEVICE int64_t first_slot(int64_t sequence, int size, int repeats = 1) const {
    if (offsets == nullptr) return sequence * ((tokens * repeats + size - 1) / size);
    return within(offsets[sequence], 0) * repeats / size + sequence;
  }

  /// The steps of the chunk in a slot. Their count is 0 if it has none.
  FLBENCH_HOST_DEVICE Span chunk_in(int64_t slot, int size, int repeats = 1) const {
    int64_t sequence = offsets == nullptr ? slot / ((tokens * repeats + size - 1) / size) : 0;
    for (int64_t end = sequences; offsets != nullptr && end - sequence > 1;) {
      const int64_t middle = (sequence + end) / 2;
      (first_slot(middle, size, repeats) <= slot ? sequence : end) = middle;
    }
    const Span own = (*this)[sequence];
    const int64_t start = (slot - first_slot(sequence, size, repeats)) * size;
    const int64_t left = int64_t{own.count} * repeats - start;
    const int64_t count = start < 0 || left < 0 ? 0 : left < size ? left : size;
    return {own.first * repeats + start, static_cast<int>(count)};
  }

  FLBENCH_HOST_DEVICE int64_t within(int64_t offset, int64_t least) const {
    return offset < least ? least : offset > tokens ? tokens : offset;
  }

  const int64_t* offsets;
  int64_t sequences;
  int tokens;  ///< In one row of the batch.
};

inline Packing packing_of(const TensorView& rows, const TensorView& offsets) {
  return {offsets.as<const int64_t>(),
          offsets.data == nullptr ? rows.sizes[0] : offsets.sizes[0] - 1,
          static_cast<int>(rows.sizes[1])};
}

/// A call, by value.
struct Recurrence {
  explicit Recurrence(const KernelCall& call)
      : packing(packing_of(call.inputs[QUERY], call.inputs[OFFSETS])),
        all_tokens(call.inputs[QUERY].sizes[0] * packing.tokens),
        dtype(call.inputs[QUERY].dtype),
        gate_dtype(call.inputs[GATE].dtype),
        beta_dtype(call.inputs[BETA].dtype),
        heads(static_cast<int>(call.inputs[VALUE].sizes[2])),
        key_heads(static_cast<int>(call.inputs[QUERY].sizes[2])),
        group(heads / key_heads),
        width(static_cast<int>(call.inputs[QUERY].sizes[3])),
        value_width(static_cast<int>(call.inputs[VALUE].sizes[3])),
        gate_width(static_cast<int>(call.inputs[GATE].sizes[3])),
        repeats(static_cast<int>(call.inputs[KEY].sizes[1] / packing.tokens)),
        scale(static_cast<float>(call.scalars[0].real)),
        lower_bound(static_cast<float>(call.scalars[2].real)),
        normalizes(call.scalars[1].integer != 0) {
    for (int i = 0; i < call.input_count; ++i) inputs[i] = call.inputs[i].data;
    for (int i = 0; i < call.output_count; ++i) outputs[i] = call.outputs[i].data;
    rule = has(BETA) ? Rule::Delta : has(PROBE) ? Rule::LowRank : Rule::Bonus;
  }

  FLBENCH_HOST_DEVICE bool has(Operand operand) const { return inputs[operand] != nullptr; }

  template <class T>
  FLBENCH_HOST_DEVICE const T* in(Operand operand) const {
    return static_cast<const T*>(inputs[operand]);
  }

  template <class T>
  FLBENCH_HOST_DEVICE T* out(int place) const {
    return static_cast<T*>(outputs[place]);
  }

  FLBENCH_HOST_DEVICE Span steps_of(int64_t sequence) const {
    const Span tokens = packing[sequence];
    return {tokens.first * repeats, tokens.count * repeats};
  }

  /// The token whose query or gate a step has, or -1.
  FLBENCH_HOST_DEVICE int64_t query_of(int64_t step) const {
    return step % repeats == repeats - 1 ? step / repeats : -1;
  }
  FLBENCH_HOST_DEVICE int64_t gate_of(int64_t step) const {
    return step % repeats == 0 && has(GATE) ? step / repeats : -1;
  }

  /// Where a row starts, in elements. `head` counts value heads in each.
  FLBENCH_HOST_DEVICE int64_t key_at(int64_t row, int head) const {
    return (row * key_heads + head / group) * width;
  }
  FLBENCH_HOST_DEVICE int64_t value_at(int64_t row, int head) const {
    return (row * heads + head) * value_width;
  }
  FLBENCH_HOST_DEVICE int64_t probe_at(int64_t row, int head) const {
    return (row * heads + head) * width;
  }
  FLBENCH_HOST_DEVICE int64_t state_at(int64_t sequence, int head) const {
    return probe_at(sequence, head) * value_width;
  }
  FLBENCH_HOST_DEVICE int64_t gate_at(int64_t token, int head, int channel) const {
    return (token * heads + head) * gate_width + (gate_width == 1 ? 0 : channel);
  }

  /// Without LOG_RATE the gate is the log decay. With it, and x = gate + GATE_BIAS, that is
  /// -rate softplus(x), or given a lower bound, that times sigmoid(rate x).
  struct Activation {
    struct Exactly {
      FLBENCH_HOST_DEVICE static float exp(float x) { return expf(x); }
      FLBENCH_HOST_DEVICE static float reciprocal(float x) { return 1 / x; }
      FLBENCH_HOST_DEVICE static float log1p(float x) { return log1pf(x); }
    };

    FLBENCH_HOST_DEVICE Activated operator()(float gate) const {
      return is_fused ? fused<Exactly>(gate) : Activated{gate, 1, 0};
    }

    template <class Math>
    FLBENCH_HOST_DEVICE Activated fused(float gate) const {
      const float x = gate + bias;
      const float inner = lower_bound == 0 ? x : rate * x;
      const float odds = Math::exp(-fabsf(inner));
      const float larger = Math::reciprocal(1 + odds);
      const float sigmoid = inner < 0 ? odds * larger : larger;
      if (lower_bound == 0) {
        const float log_decay = -rate * ((x < 0 ? 0 : x) + Math::log1p(odds));
        return {log_decay, -rate * sigmoid, log_decay};
      }
      const float slope = lower_bound * rate * odds * larger * larger;
      return {lower_bound * sigmoid, slope, slope * x};
    }

    float rate, bias, lower_bound;
    bool is_fused;
  };

  FLBENCH_HOST_DEVICE Activation activation(int head, int channel) const {
    return {has(LOG_RATE) ? expf(in<float>(LOG_RATE)[head]) : 0,
            has(GATE_BIAS) ? in<float>(GATE_BIAS)[gate_at(0, head, channel)] : 0, lower_bound,
            has(LOG_RATE)};
  }

  const void* inputs[OPERANDS] = {};
  void* outputs[GRADIENTS] = {};
  Packing packing;
  int64_t all_tokens;
  DType dtype, gate_dtype, beta_dtype;
  Rule rule;
  int heads, key_heads, group, width, value_width, gate_width, repeats;
  float scale, lower_bound;
  bool normalizes;
};

/// An element of a type that is known only at run time. `F16` and `BF16` are the caller's own.
template <class F16, class BF16>
struct AnyFloat {
  FLBENCH_HOST_DEVICE static float read(const void* data, DType dtype, int64_t at) {
    if (dtype == DType::F32) return static_cast<const float*>(data)[at];
    return dtype == DType::F16 ? float(static_cast<const F16*>(data)[at])
                               : float(static_cast<const BF16*>(data)[at]);
  }

  FLBENCH_HOST_DEVICE static void write(void* data, DType dtype, int64_t at, float value) {
    if (dtype == DType::F32) static_cast<float*>(data)[at] = value;
    if (dtype == DType::F16) static_cast<F16*>(data)[at] = F16(value);
    if (dtype == DType::BF16) static_cast<BF16*>(data)[at] = BF16(value);
  }
};

}  // namespace flbench::linear_attention
