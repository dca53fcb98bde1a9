// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/composition.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

namespace flbench::spec::of_attention {
namespace {

/// int64 tensors whose arithmetic is modulo 2^32, for dropout.h.
struct Words {
  static Words low_half(const at::Tensor& values) { return {values.bitwise_and(0xffffffff)}; }

  Words operator^(const Words& other) const { return {values.bitwise_xor(other.values)}; }
  Words operator^(uint32_t other) const { return {values.bitwise_xor(int64_t{other})}; }
  Words operator>>(uint32_t bits) const { return {values.bitwise_right_shift(int64_t{bits})}; }
  Words operator+(const Words& other) const { return low_half(values + other.values); }
  Words operator*(uint32_t other) const { return low_half(values * int64_t{other}); }
  Words operator|(uint32_t other) const { return {values.bitwise_or(int64_t{other})}; }
  /// The other factor is first made signed, so that the product fits int64.
  Words operator*(const Words& other) const {
    return low_half(values * (other.values.bitwise_xor(0x80000000L) - 0x80000000L));
  }

  at::Tensor values;
};

at::Tensor dropout_factors(const Terms& t, const at::Tensor& scores) {
  TORCH_CHECK(t.seed.defined(), "attention: dropout needs a seed");
  TORCH_CHECK(scores.dim() == 4, "attention: dropout from a seed takes tensors of rank 4 at most");
  const auto count = [&](int64_t dim, int64_t first) {
    c10::DimVector sizes(4, 1);
    sizes[dim] = -1;
    return (at::arange(scores.sym_size(dim), scores.options().dtype(at::kLong)) + first)
        .view(sizes);
  };
  const at::Tensor seed = t.seed.reshape({}).to(scores.device());
  const c10::SymInt heads = t.origin.heads > 0 ? t.origin.heads : scores.sym_size(1);
  const Words planes{count(0, t.origin.batch) * heads + count(1, t.origin.head)};
  const Words draws =
      attention::query_hash(Words::low_half(seed), planes, Words{count(2, t.origin.q_row)}) *
      attention::key_hash(Words::low_half(seed.bitwise_right_shift(32)),
                          Words{count(3, t.origin.key)});
  const attention::Dropout dropout(t.dropout);
  return (draws.values >= int64_t{dropout.least_kept}).to(scores.dtype()) *
         (t.dropout < 1 ? 1 / (1 - t.dropout) : 0);
}

}  // namespace

at::Tensor band_of(const Terms& t, at::ScalarType dtype) {
  // Each row is a window on one vector, so the matrix is written in a single pass.
  const attention::Sequence s = t.sequence();
  const at::Tensor distances = at::arange(-s.queries, s.keys, t.q.options().dtype(at::kInt));
  return distances.new_zeros(distances.sizes(), dtype)
      .masked_fill((distances < s.low) | (distances > s.high), -INFINITY)
      .as_strided({s.queries, s.keys}, {1, 1}, s.queries > 0 ? 1 : 0)
      .index_select(0, at::arange(s.queries - 1, -1, -1, distances.options()));
}

Composition::Composition(const Terms& t, at::ScalarType least) : scale(t.softmax_scale()) {
  const at::ScalarType dtype = at::promote_types(least, t.q.scalar_type());
  if (t.q.dim() > 2 && t.k.dim() > 2 && t.k.sym_size(-3) > 0 && t.q.sym_size(-3) > t.k.sym_size(-3))
    group = (t.q.sym_size(-3) / t.k.sym_size(-3)).guard_int(__FILE__, __LINE__);
  const auto spread = [&](const at::Tensor& tensor) {
    return group == 1 ? tensor.to(dtype) : tensor.to(dtype).repeat_interleave(group, -3);
  };
  q = t.q.to(dtype);
  k = spread(t.k);
  v = spread(t.v);
  at::Tensor scores = (q * scale).matmul(k.mT());
  if (t.softcap > 0) {
    const at::Tensor squashed = (scores / t.softcap).tanh();
    cap_slopes = 1 - squashed.square();
    scores = squashed * t.softcap;
  }
  if (t.mask.defined()) {
    scores = t.mask.scalar_type() == at::kBool ? scores.masked_fill(~t.mask, -INFINITY)
                                               : scores + t.mask;
  }
  const attention::Sequence s = t.sequence();
  if (!s.sees_all(0, s.queries, 0, s.keys))
    scores = scores.masked_fill(band_of(t, at::kFloat) < 0, -INFINITY);
  if (t.dropout > 0) factors = dropout_factors(t, scores);
  if (t.sinks.defined()) {
    c10::SymDimVector column(scores.sym_sizes());
    column.back() = 1;
    scores = at::cat({scores, t.sinks.to(dtype).view({-1, 1, 1}).expand_symint(column)}, -1);
  }
  // A row that sees nothing is kept from -inf, whose gradients would be NaN.
  const at::Tensor is_blind = scores.isneginf().all(-1, true);
  const at::Tensor finite = scores.masked_fill(is_blind, 0);
  softmax = finite.softmax(-1).masked_fill(is_blind, 0);
  lse = finite.logsumexp(-1, true).masked_fill(is_blind, -INFINITY).squeeze(-1);
  if (!t.sinks.defined()) return;
  sink_weights = softmax.slice(-1, -1);
  softmax = softmax.slice(-1, 0, -1);
}

at::Tensor Composition::weights() const {
  return factors.defined() ? softmax * factors : softmax;
}

at::Tensor Composition::slopes(const at::Tensor& dout) const {
  const at::Tensor weighted = weights() * dout.to(q.dtype()).matmul(v.mT());
  return weighted - softmax * weighted.sum(-1, true);
}

at::Tensor Composition::before_cap(const at::Tensor& slopes) const {
  return cap_slopes.defined() ? slopes * cap_slopes : slopes;
}

at::Tensor Composition::sink_slopes(const at::Tensor& dout) const {
  return -sink_weights * (result() * dout.to(q.dtype())).sum(-1, true);
}

at::Tensor Composition::by_key_head(const at::Tensor& values) const {
  return group == 1 ? values : values.unflatten(1, {-1, group}).sum(2);
}

Tensors Composition::gradients(const at::Tensor& dout) const {
  const at::Tensor own = slopes(dout);
  const at::Tensor of_scores = before_cap(own);
  return {of_scores.matmul(k) * scale, by_key_head(of_scores.mT().matmul(q)) * scale,
          by_key_head(weights().mT().matmul(dout.to(q.dtype()))), own,
          sink_weights.defined() ? sink_slopes(dout).squeeze(-1).mT() : at::Tensor()};
}

}  // namespace flbench::spec::of_attention
