// SPDX-License-Identifier: Apache-2.0
// What the specs of all attention operators share. kernel_operands.h has the form that they take.
#pragma once

#include "ops_spec/attention/kernel_operands.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec::of_attention {

struct Range {
  int64_t first, count;
};

/// A call in that form.
struct Terms {
  /// From an operator's `is_causal`, `align` and `window_size`. Throws if one is malformed.
  void set_band(bool is_causal, const c10::IValue& align, const c10::IValue& window_size);
  /// Throws unless the chance is one, and the seed is absent or one int64.
  void set_dropout(double chance, const c10::IValue& given_seed);
  /// Throws unless the softcap is positive and there is a sink for each head, if they are given.
  void set_logits(const c10::IValue& given_softcap, const c10::IValue& given_sinks);

  /// Whether there is a softcap, or sinks. PyTorch's function has neither.
  bool changes_logits() const { return softcap > 0 || sinks.defined(); }
  double softmax_scale() const;
  bool is_causal() const { return left == attention::UNLIMITED && right == 0; }
  bool is_banded() const { return left != attention::UNLIMITED || right != attention::UNLIMITED; }
  /// Whether PyTorch's `is_causal` says all that the band does.
  bool has_plain_band() const;
  /// Of dense tensors.
  attention::Sequence sequence() const;

  /// Some batches, key heads, queries and keys. Dropout and the band stay as they are in the whole.
  Terms part(Range batches, Range key_heads, Range queries, Range keys) const;
  /// It waits to read them, and throws if they are wrong.
  void check_offsets() const;
  /// Each packed sequence, and then the rows after the last. It checks the offsets too.
  std::vector<Terms> sequences() const;

  at::Tensor q, k, v;
  at::Tensor mask = {}, seed = {}, q_offsets = {}, k_offsets = {}, sinks = {};
  at::Tensor dout = {}, out = {}, lse = {};  ///< For a backward.
  std::optional<double> scale = std::nullopt;
  int64_t left = attention::UNLIMITED, right = attention::UNLIMITED;
  bool is_bottom_right = false;
  double dropout = 0;
  double softcap = 0;
  bool is_deterministic = false;
  int64_t longest = attention::MAX_LENGTH;  ///< Of the packed sequences.

  /// Where a part lies in the whole. `key` counts within its sequence, and `k_row` in the tensor.
  struct Origin {
    int64_t batch = 0, head = 0, q_row = 0, k_row = 0, key = 0;
    int64_t heads = 0;  ///< In the whole, or 0 if this is it.
  } origin = {};
};

/// The kernel_part() of a call that kernel_operands.h and paged_operands.h call extended.
inline constexpr const char* EXTENDED = "extended";

/// That of a dense or packed call.
inline const char* kernel_part_for(const c10::IValue& softcap, const c10::IValue& sinks) {
  return softcap.isNone() && !tensor_or_none(sinks).defined() ? nullptr : EXTENDED;
}

/// An aten_unsupported_reason().
const char* unless_pytorch_has_arguments(const Terms& t);

/// An unsupported_reason() for types and sizes that no kernel takes.
const char* unless_in_range(const Terms& t);

/// Throws unless a backward's dout, out and lse fit its operands.
void check_saved(std::string_view op, const Terms& t);

/// By a backward that takes the gradient, the forward's `arguments`, then out and lse.
Derivative derivative_with_saved(const Primitive& backward, size_t arguments,
                                 std::vector<size_t> gradient_of);

/// Uninitialized and dense, with `model`'s sizes but for the last. Of rank 4, it is stored as
/// [batch, rows, heads, channels] if `model` is.
at::Tensor new_rows(const at::Tensor& model, const c10::SymInt& width);

/// The sinks' gradient has a share for each query, as [batch, queries, heads] in lse's layout.
/// Autograd sums it to the sinks' shape. It is undefined if there are no sinks.
at::Tensor new_dsinks(const Terms& t);

/// Appends what an extended call has.
void add_logits(const Terms& t, Operands& operands);

/// `outputs` have rank 4, but for lse and the sinks' gradient. A backward has five.
Operands operands_of(const Terms& t, const Tensors& outputs);

/// A finish_if_empty() for either pass.
bool finish_without_pairs(const Terms& t, Tensors& outputs);

/// Packed sequences are taken to be of one length, which is the least work that they can be.
Work work_of(const Terms& t);

/// Also of a tensor on the flagos device.
bool is_on_gpu(const at::Tensor& tensor);

}  // namespace flbench::spec::of_attention
