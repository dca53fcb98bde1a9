// SPDX-License-Identifier: Apache-2.0
// Dense attention as plain ATen calls, with every score in memory. Autograd can follow them.
#pragma once

#include "ops_spec/attention/terms.h"

namespace flbench::spec::of_attention {

/// [queries, keys]: 0 where the band lets a query see a key, and otherwise -inf.
at::Tensor band_of(const Terms& t, at::ScalarType dtype);

/// Worked out in fp32, or in fp64 if that is asked for or given.
struct Composition {
  explicit Composition(const Terms& t, at::ScalarType least = at::kFloat);

  /// After dropout.
  at::Tensor weights() const;
  at::Tensor result() const { return weights().matmul(v); }
  /// The gradient of the logits, which are the scores after the softcap and the mask.
  at::Tensor slopes(const at::Tensor& dout) const;
  /// From those, the gradient of the scores.
  at::Tensor before_cap(const at::Tensor& slopes) const;
  /// Each query's share of the sinks' gradient, as [batch, heads, queries, 1].
  at::Tensor sink_slopes(const at::Tensor& dout) const;
  /// Sums what the heads of each group have for their keys.
  at::Tensor by_key_head(const at::Tensor& values) const;
  /// dq, dk, dv, the mask's and the sinks'. The last is undefined if there are none.
  Tensors gradients(const at::Tensor& dout) const;

  double scale;
  int64_t group = 1;
  at::Tensor q, k, v;  ///< With a head of k and v for each of q's.
  at::Tensor softmax;
  at::Tensor lse;
  at::Tensor factors;       ///< Dropout's, if there is any.
  at::Tensor cap_slopes;    ///< The softcap's derivative, if there is one.
  at::Tensor sink_weights;  ///< What the sinks take of each softmax, if there are any.
};

}  // namespace flbench::spec::of_attention
