// SPDX-License-Identifier: Apache-2.0
// Dense and packed attention, as their kernels see them:
//
//   out = dropout(softmax(scale q k' + mask, over the keys that a query sees)) v
//
// Inputs: q [batch, heads, queries, width], k [batch, key heads, keys, width], v [batch, key heads,
// keys, value width], mask [batch, heads, queries, keys], seed [1], q_offsets and k_offsets
// [sequences + 1]. All but the first three may be absent. The backward adds dout, out, and lse.
// Outputs: out, and lse [batch, heads, queries]; or dq, dk, dv, and dmask if it is wanted.
// Scalars: scale, left, right, is_bottom_right, dropout, is_deterministic, most_queries, most_keys.
//
// Inputs have any strides. Outputs are dense with their channels adjacent. The mask is bool, f32 or
// of q's type. lse is contiguous f32, and dmask is contiguous and starts as zeros. With offsets
// there is one batch, of packed sequences. A query that sees no key gets zeros, and an lse of -inf.
// A backward cannot form a query's weights from an lse that is_coarse().
//
// A call with a softcap or sinks goes only to kernels that are registered as "NAME:extended". Its
// last scalar is the softcap, and its last input is the sinks: see Logits. Its backward has one
// more output, which may be absent: each query's share of the sinks' gradient, as f32 in lse's
// layout.
#pragma once

#include <cmath>

#include "flbench/kernel.h"
#include "ops_spec/attention/dropout.h"

namespace flbench::attention {

/// Every length is less, so that sums of positions fit 32 bits.
constexpr int MAX_LENGTH = 1 << 28;
/// A window's side that hides nothing.
constexpr int UNLIMITED = 2 * MAX_LENGTH;
constexpr int MAX_WIDTH = 256;
/// The tolerance allows an approximate tanh for 16-bit operands, under a softcap of up to this.
constexpr float MAX_FAST_SOFTCAP = 256;

FLBENCH_HOST_DEVICE constexpr int clamped(int value, int least, int most) {
  return value < least ? least : value > most ? most : value;
}

FLBENCH_HOST_DEVICE constexpr int tiles_in(int count, int size) {
  return (count + size - 1) / size;
}

/// Whether an f32 log-sum-exp is so large that rounding has cost it the logarithm of the sum, or
/// digits of that. It is so where a padding mask adds -1e9 or the type's minimum to all of a
/// query's scores. A backward then takes that query's softmax again.
FLBENCH_HOST_DEVICE constexpr bool is_coarse(float lse) {
  return lse > 128 || (lse < -128 && lse != -INFINITY);
}

/// What element `i` of a mask, or of the sinks, adds to a score. `F16` and `BF16` are the caller's
/// types.
template <class F16, class BF16>
FLBENCH_HOST_DEVICE float bias_at(const void* data, DType dtype, int64_t i) {
  if (dtype == DType::Bool) return static_cast<const uint8_t*>(data)[i] != 0 ? 0 : -INFINITY;
  if (dtype == DType::F32) return static_cast<const float*>(data)[i];
  return dtype == DType::F16 ? float(static_cast<const F16*>(data)[i])
                             : float(static_cast<const BF16*>(data)[i]);
}

/// What some models do to the logits. A softcap c turns each scaled score x into c tanh(x / c),
/// before the mask is added. A head's sink is one more logit in each of its softmaxes, and has no
/// value. The sinks are a contiguous [heads], of f32 or q's type. lse includes them.
struct Logits {
  Logits() = default;
  /// Of an extended call.
  explicit Logits(const KernelCall& call)
      : sinks(call.inputs[call.input_count - 1].data),
        sinks_dtype(call.inputs[call.input_count - 1].dtype),
        softcap(static_cast<float>(call.scalars[call.scalar_count - 1].real)) {}

  FLBENCH_HOST_DEVICE float capped(float score) const {
    return softcap > 0 ? softcap * tanhf(score / softcap) : score;
  }

  /// The derivative of capped(), from its result.
  FLBENCH_HOST_DEVICE float cap_slope(float capped_score) const {
    return softcap > 0 ? 1 - (capped_score / softcap) * (capped_score / softcap) : 1;
  }

  template <class F16, class BF16>
  FLBENCH_HOST_DEVICE float sink(int head) const {
    return sinks != nullptr ? bias_at<F16, BF16>(sinks, sinks_dtype, head) : -INFINITY;
  }

  const void* sinks = nullptr;
  DType sinks_dtype = DType::Other;
  float softcap = 0;  ///< 0 for none.
};

/// A tensor of rank 4, as rows of channels.
struct Rows {
  Rows() = default;
  explicit Rows(const TensorView& view)
      : data(view.data),
        batch_stride(view.strides[0]),
        head_stride(view.strides[1]),
        row_stride(view.strides[2]),
        channel_stride(view.strides[3]),
        heads(static_cast<int>(view.sizes[1])),
        rows(static_cast<int>(view.sizes[2])),
        width(static_cast<int>(view.sizes[3])) {
    const int run = view.dtype == DType::F32 ? 4 : 8;
    is_aligned =
        reinterpret_cast<uintptr_t>(data) % 16 == 0 && channel_stride == 1 && width % run == 0;
    for (int d = 0; d < 3; ++d) is_aligned &= view.sizes[d] == 1 || view.strides[d] % run == 0;
  }

  FLBENCH_HOST_DEVICE int64_t offset(int batch, int head, int row) const {
    return batch * batch_stride + head * head_stride + row * row_stride;
  }

  template <class T>
  FLBENCH_HOST_DEVICE T* at(int batch, int head, int row) const {
    return static_cast<T*>(data) + offset(batch, head, row);
  }

  void* data = nullptr;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, channel_stride = 0;
  int heads = 0, rows = 0, width = 0;
  bool is_aligned = false;  ///< Each row of floats is whole runs of 16 bytes.
};

/// One sequence's queries and keys, each counted from 0. Query i sees key j if j - i is from `low`
/// to `high`.
struct Sequence {
  FLBENCH_HOST_DEVICE bool sees(int query, int key) const {
    return query < queries && key < keys && key - query >= low && key - query <= high;
  }

  /// Whether each of so many queries sees each of so many keys. Queries past the last are taken to.
  FLBENCH_HOST_DEVICE bool sees_all(int query, int query_count, int key, int key_count) const {
    return key + key_count <= keys && key - (query + query_count - 1) >= low &&
           key + key_count - 1 - query <= high;
  }

  // The keys that a query sees, and the queries that see a key. Each bound rises with its argument.
  FLBENCH_HOST_DEVICE int first_key(int query) const { return clamped(query + low, 0, keys); }
  FLBENCH_HOST_DEVICE int key_end(int query) const { return clamped(query + high + 1, 0, keys); }
  FLBENCH_HOST_DEVICE int first_query(int key) const { return clamped(key - high, 0, queries); }
  FLBENCH_HOST_DEVICE int query_end(int key) const { return clamped(key - low + 1, 0, queries); }

  int batch;
  int q_row, k_row;  ///< Where it begins in q and in k.
  int queries, keys;
  int low, high;
};

enum class Side { Queries, Keys };

struct Attention {
  enum Input { Q, K, V, MASK, SEED, Q_OFFSETS, K_OFFSETS, DOUT, OUT, LSE };

  explicit Attention(const KernelCall& call)
      : q(call.inputs[Q]),
        k(call.inputs[K]),
        v(call.inputs[V]),
        mask(call.inputs[MASK]),
        dtype(call.inputs[Q].dtype),
        mask_dtype(call.inputs[MASK].dtype),
        seed(call.inputs[SEED].as<int64_t>()),
        q_offsets(call.inputs[Q_OFFSETS].as<int32_t>()),
        k_offsets(call.inputs[K_OFFSETS].as<int32_t>()),
        batches(static_cast<int>(call.inputs[Q].sizes[0])),
        sequences(q_offsets != nullptr ? static_cast<int>(call.inputs[Q_OFFSETS].sizes[0])
                                       : batches),
        group(q.heads / k.heads),
        scale(static_cast<float>(call.scalars[0].real)),
        left(static_cast<int>(call.scalars[1].integer)),
        right(static_cast<int>(call.scalars[2].integer)),
        is_bottom_right(call.scalars[3].integer != 0),
        dropout(call.scalars[4].real),
        is_deterministic(call.scalars[5].integer != 0),
        most_queries(static_cast<int>(call.scalars[6].integer)),
        most_keys(static_cast<int>(call.scalars[7].integer)) {
    const bool is_backward = call.input_count > LSE;
    const bool is_extended = call.scalar_count > 8;
    if (is_extended) logits = Logits(call);
    out = Rows(is_backward ? call.inputs[OUT] : call.outputs[0]);
    lse = (is_backward ? call.inputs[LSE] : call.outputs[1]).as<float>();
    if (!is_backward) return;
    dout = Rows(call.inputs[DOUT]);
    dq = Rows(call.outputs[0]);
    dk = Rows(call.outputs[1]);
    dv = Rows(call.outputs[2]);
    dmask = Rows(call.outputs[3]);
    if (is_extended) dsinks = call.outputs[4].as<float>();
  }

  FLBENCH_HOST_DEVICE bool is_packed() const { return q_offsets != nullptr; }
  FLBENCH_HOST_DEVICE bool is_plain() const { return mask.data == nullptr && seed == nullptr; }

  /// Packed rows after the last offset are one more sequence, whose queries see nothing.
  FLBENCH_HOST_DEVICE Sequence sequence(int index) const {
    Sequence s{index, 0, 0, q.rows, k.rows, -left, right};
    if (is_packed()) {
      s.batch = 0;
      s.q_row = row_of(Side::Queries, index);
      s.k_row = row_of(Side::Keys, index);
      s.queries = clamped(row_of(Side::Queries, index + 1) - s.q_row, 0, q.rows);
      s.keys = clamped(row_of(Side::Keys, index + 1) - s.k_row, 0, k.rows);
      if (index == sequences - 1) {
        s.low = UNLIMITED;
        s.high = -UNLIMITED;
      }
    }
    s.low += is_bottom_right ? s.keys - s.queries : 0;
    s.high += is_bottom_right ? s.keys - s.queries : 0;
    return s;
  }

  /// The index of the sequence that has a row, by a plain search.
  FLBENCH_HOST_DEVICE int owner_of(Side side, int batch, int row) const {
    int index = batch;
    while (is_packed() && row >= row_of(side, index + 1)) ++index;
    return index;
  }

  /// Where a packed sequence begins. Whatever the offsets hold, it is within the tensor.
  FLBENCH_HOST_DEVICE int row_of(Side side, int index) const {
    if (index >= sequences) return rows(side);
    return clamped((side == Side::Queries ? q_offsets : k_offsets)[index], 0, rows(side));
  }

  FLBENCH_HOST_DEVICE int rows(Side side) const { return side == Side::Queries ? q.rows : k.rows; }

  /// Batch and head, as one number.
  FLBENCH_HOST_DEVICE int plane(const Sequence& s, int head) const {
    return s.batch * q.heads + head;
  }

  /// Where a query lies in lse.
  FLBENCH_HOST_DEVICE int64_t place(const Sequence& s, int head, int query) const {
    return int64_t{plane(s, head)} * q.rows + s.q_row + query;
  }

  /// What a mask that is present adds to a score. `F16` and `BF16` are the caller's types.
  template <class F16, class BF16>
  FLBENCH_HOST_DEVICE float bias(int batch, int head, int query, int key) const {
    return bias_at<F16, BF16>(mask.data, mask_dtype,
                              mask.offset(batch, head, query) + key * mask.channel_stride);
  }

  Rows q, k, v, mask, out, dout, dq, dk, dv, dmask;
  float* lse;
  float* dsinks = nullptr;
  Logits logits;
  DType dtype, mask_dtype;
  const int64_t* seed;  ///< Null without dropout.
  const int32_t *q_offsets, *k_offsets;
  int batches, sequences;
  int group;  ///< Query heads to a key head.
  float scale;
  int left, right;
  bool is_bottom_right;
  Dropout dropout;
  bool is_deterministic;
  int most_queries, most_keys;  ///< In any sequence.
};

}  // namespace flbench::attention
