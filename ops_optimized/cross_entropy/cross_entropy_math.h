// SPDX-License-Identifier: Apache-2.0
// Cross entropy's mathematics for the CPU and GPU row skeletons. With p the softmax of a row, w the
// class weights, t the label and s the smoothing over C classes,
//
//   loss = -(1 - s) w[t] log p[t] - s / C sum(w log p)
//   dx = p ((1 - s) w[t] + s / C sum(w)) - (1 - s) w[t] onehot(t) - s / C w
//
// The forward keeps two floats of a row, its maximum and the logarithm of its shifted sum, so the
// log-probabilities are never written.
#pragma once

#include <cmath>

#include "ops_optimized/common/row_operator.h"
#include "ops_spec/cross_entropy/kernel_operands.h"

namespace flbench::cross_entropy {

struct OfLogits : RowOperator {
  static constexpr int COLUMNS = 1;  // class weights
  static constexpr float PADDING = -INFINITY;
};

/// sum(w) and sum(-w log p). Without smoothing they are not needed, and the pass is saved.
template <class Math, class Row, class V = typename Math::Value>
FLBENCH_INLINE Pair<V> smoothed_sums(Row& row, float spread, const V& row_max, const V& log_total) {
  if (spread == 0) return {0, 0};
  V weights = 0;
  V gaps = 0;
  row.each([&](const auto& at) {
    weights = weights + at.real(at.column(0));
    gaps = gaps + at.real(at.column(0) * (row_max - at.in(0)));
  });
  const auto sums = row.sum(weights, gaps);
  return {sums.first, Math::fma(sums.first, log_total, sums.second)};
}

/// `scale` turns exp(x - row_max) into the first term of dx.
template <class Math, class Row, class V = typename Math::Value>
FLBENCH_INLINE void write_gradient(Row& row, const V& row_max, const V& scale, int64_t label,
                                   float at_label, float per_weight, bool is_smoothed) {
  const auto first_term = [&](const auto& at) { return Math::exp(at.in(0) - row_max) * scale; };
  if (is_smoothed) {
    row.write([&](auto& at) {
      at.put(0,
             first_term(at) - Math::fma(at.column(0), per_weight, at.select(label, at_label, 0)));
    });
  } else if (row.may_hold(label)) {
    row.write([&](auto& at) { at.put(0, first_term(at) - at.select(label, at_label, 0)); });
  } else {
    row.write([&](auto& at) { at.put(0, first_term(at)); });
  }
}

/// Leaves each row's loss in `losses`, for the reduction over rows that follows.
template <class Math>
struct Forward : OfLogits {
  using T = typename Math::Element;
  static constexpr int OUTPUTS = 0;
  static constexpr int SAVED = 2;  // row_max, log_total

  Forward(const KernelCall& call, float* losses)
      : labels(call, FORWARD_TARGET), logits(call.inputs[0].as<T>()), losses(losses) {}

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    const int64_t label = row.is_leader() ? labels.of(row.index()) : NO_LABEL;
    const float picked = label == NO_LABEL ? 0 : float(logits[row.index() * row.width() + label]);
    const auto found = row.peak_and_total();
    const auto log_total = Math::log(found.second);
    const auto sums = smoothed_sums<Math>(row, labels.spread, found.first, log_total);
    row.save(0, found.first);
    row.save(1, log_total);
    if (!row.is_leader()) return;
    losses[row.index()] =
        labels.loss(label, Math::first(found.first - picked + log_total), Math::first(sums.second));
  }

  Labels<T> labels;
  const T* logits;
  float* losses;
};

template <class Math>
struct Backward : OfLogits {
  static constexpr int GIVEN = 2;  // row_max, log_total
  static constexpr bool REDUCES = false;

  explicit Backward(const KernelCall& call) : labels(call, BACKWARD_TARGET), upstream(call) {}

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    using V = typename Math::Value;
    if (!row.is_real()) return;
    const int64_t label = labels.of(row.index());
    const float factor = label == NO_LABEL ? 0 : upstream.of(row.index());
    const float at_label = factor * labels.keep * labels.weight(label);
    const float per_weight = factor * labels.spread;
    const V scale =
        Math::exact_exp(-row.given(1)) * (at_label + factor * labels.smoothed(upstream.totals[1]));
    write_gradient<Math>(row, V(row.given(0)), scale, label, at_label, per_weight,
                         labels.spread != 0);
  }

  Labels<typename Math::Element> labels;
  Upstream<typename Math::Element> upstream;
};

/// The loss and its gradient from one read, for linear_cross_entropy. The gradient may overwrite
/// the logits, which is why the label's logit is given and not looked up.
///
///   inputs   x, class weights?, the label's logit, the factor of each row's gradient, target
///   outputs  dx, each row's loss
template <class Math>
struct LossAndGradient : OfLogits {
  static constexpr int GIVEN = 2;
  static constexpr int SAVED = 1;

  explicit LossAndGradient(const KernelCall& call) : labels(call, 4) {}

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    const int64_t label = row.is_real() ? labels.of(row.index()) : NO_LABEL;
    const auto found = row.peak_and_total();
    const auto log_total = Math::log(found.second);
    const auto sums = smoothed_sums<Math>(row, labels.spread, found.first, log_total);
    const float factor = label == NO_LABEL ? 0 : row.given(1);
    const float at_label = factor * labels.keep * labels.weight(label);
    const float per_weight = factor * labels.spread;
    const auto scale = Math::fma(sums.first, per_weight, at_label) * Math::reciprocal(found.second);
    write_gradient<Math>(row, found.first, scale, label, at_label, per_weight, labels.spread != 0);
    row.save(0, labels.loss(label, Math::first(found.first - row.given(0) + log_total),
                            Math::first(sums.second)));
  }

  Labels<typename Math::Element> labels;
};

}  // namespace flbench::cross_entropy
