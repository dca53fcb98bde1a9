// SPDX-License-Identifier: Apache-2.0
// The expert layer in fp64, an expert at a time. Every stage may be stored in the operands' type,
// with the routing weight applied before the second GEMM or after it. The errors that this makes
// are independent, so they are carried along as squares.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "ops_spec/experts/layer.h"

namespace flbench::spec {
namespace {

/// The steepest that an activation is, and that its slope is.
constexpr double SLOPE = 1.13;
constexpr double CURVATURE = 0.8;

struct Uncertain {
  Uncertain t() const { return {value.t(), variance.t()}; }

  at::Tensor value;
  at::Tensor variance;  ///< Counting each rounding as a whole unit in the last place.
};

Uncertain exactly(const at::Tensor& tensor) {
  return {tensor.to(at::kDouble), tensor.new_zeros(tensor.sizes(), at::kDouble)};
}

Uncertain operator*(const Uncertain& a, const Uncertain& b) {
  return {a.value * b.value,
          a.variance * (b.value.square() + b.variance) + b.variance * a.value.square()};
}

/// `b` is exact if it has no variance.
Uncertain gemm(const Uncertain& a, const Uncertain& b) {
  const double summing = std::pow(summing_error(a.value.size(1)), 2);
  const at::Tensor value = a.value.mm(b.value);
  at::Tensor variance =
      (a.variance + a.value.square() * summing).mm(b.value.square()) + value.square() * summing;
  if (b.variance.defined()) variance += a.value.square().mm(b.variance);
  return {value, variance};
}

/// One expert's pairs, as far as the second GEMM.
struct Expert {
  Expert(const ExpertLayer& layer, int64_t index)
      : dtype(layer.input.scalar_type()),
        gate_up{layer.gate_up[index].to(at::kDouble), {}},
        down{layer.down[index].to(at::kDouble), {}} {
    const at::Tensor is_own = layer.ids == index;
    pairs = is_own.flatten().nonzero().squeeze(1);
    tokens = pairs.floor_divide(std::max<int64_t>(layer.ids.size(1), 1));
    repeats = is_own.sum(1, true).index_select(0, tokens);
    weight = exactly(layer.weights.reshape({-1, 1}).index_select(0, pairs));
    rows = exactly(layer.input.index_select(0, tokens));
    Uncertain inner = stored(gemm(rows, {gate_up.value.t(), {}}));
    const int64_t width = down.value.size(1);
    gate = {inner.value.narrow(1, 0, width), inner.variance.narrow(1, 0, width)};
    gate.variance += std::pow(16 * F32_EPSILON, 2);  // the activation's own arithmetic
    up = {inner.value.narrow(1, width, width), inner.variance.narrow(1, width, width)};
    activated = stored({layer.activated(gate.value), gate.variance * (SLOPE * SLOPE)});
    hidden = stored(activated * up);
  }

  Uncertain stored(const Uncertain& x) const {
    return {x.value, x.variance + storing_error(x.value, dtype).square()};
  }

  /// For a value that holds the routing weight, and may have been stored without it too.
  Uncertain stored_twice(const Uncertain& x) const {
    const at::Tensor error = x.value.abs() * epsilon(dtype) + weight.value.abs() * underflow();
    return stored({x.value, x.variance + error.square()});
  }

  /// A token that chooses an expert several times makes the same errors each time.
  Uncertain for_a_sum(const Uncertain& x) const { return {x.value, x.variance * repeats}; }

  at::Tensor underflow() const { return storing_error(rows.value.new_zeros({}), dtype); }

  at::ScalarType dtype;
  Uncertain gate_up, down;
  at::Tensor pairs, tokens, repeats;
  Uncertain weight, rows, gate, up, activated, hidden;
};

/// The sum of each token's rows.
class TokenSums {
 public:
  explicit TokenSums(const ExpertLayer& layer)
      : layer_(layer),
        sum_{layer.input.new_zeros(layer.input.sizes(), at::kDouble), {}},
        sizes_(sum_.value.clone()) {
    sum_.variance = sum_.value.clone();
  }

  void add(const Expert& expert, const Uncertain& rows) {
    sum_.value.index_add_(0, expert.tokens, rows.value);
    sum_.variance.index_add_(0, expert.tokens, expert.for_a_sum(rows).variance);
    sizes_.index_add_(0, expert.tokens, rows.value.abs());
  }

  /// PyTorch's index_add rounds after each row. A rounding's RMS error is a quarter of its unit.
  Reference reference() const {
    const auto top_k = static_cast<double>(layer_.ids.size(1));
    Reference result{sum_.value, sum_.variance.sqrt() * 2,
                     sizes_ * (top_k * epsilon(layer_.input.scalar_type()) / 2)};
    if (sum_.value.size(0) >= 16 && sum_.value.size(1) >= 64 && !sum_.value.is_meta())
      result.rms_limit = sum_.variance.mean().sqrt().item<double>();
    return result;
  }

 private:
  const ExpertLayer& layer_;
  Uncertain sum_;
  at::Tensor sizes_;
};

}  // namespace

std::vector<Reference> exact_layer(const ExpertLayer& layer) {
  TokenSums out(layer);
  for (int64_t index = 0; index < layer.down.size(0); ++index) {
    const Expert e(layer, index);
    out.add(e, e.stored_twice(gemm(e.stored(e.hidden * e.weight), {e.down.value.t(), {}})));
  }
  return {out.reference()};
}

std::vector<Reference> exact_gradients(const ExpertLayer& layer) {
  const auto room = [](const at::Tensor& like) {
    return Reference{like.new_zeros(like.sizes(), at::kDouble),
                     like.new_zeros(like.sizes(), at::kDouble)};
  };
  const auto put = [](const Reference& all, int64_t index, const Uncertain& part) {
    all.value[index].copy_(part.value);
    all.slack[index].copy_(part.variance.sqrt() * 2);
  };
  TokenSums dx(layer);
  const Reference dweights = room(layer.weights);
  const Reference dgate_up = room(layer.gate_up);
  const Reference ddown = room(layer.down);
  for (int64_t index = 0; index < layer.down.size(0); ++index) {
    const Expert e(layer, index);
    const Uncertain dy = exactly(layer.gradient.index_select(0, e.tokens));
    const Uncertain weighted = e.stored(dy * e.weight);

    // The routing weight's gradient is a sum over the hidden row or over the output row.
    const Uncertain terms = e.stored(e.stored(gemm(dy, e.down)) * e.hidden);
    const Uncertain others = e.stored(dy * e.stored(exactly(e.hidden.value.mm(e.down.value.t()))));
    const Uncertain dweight =
        e.stored({terms.value.sum(1), terms.variance.sum(1) + others.variance.sum(1) * 4});
    dweights.value.view(-1).index_copy_(0, e.pairs, dweight.value);
    dweights.slack.view(-1).index_copy_(0, e.pairs, dweight.variance.sqrt() * 2);

    Uncertain of_down = gemm(e.for_a_sum(weighted).t(), e.for_a_sum(e.stored(e.hidden)));
    of_down.variance += (dy.value * e.underflow()).square().sum(0).unsqueeze(1);
    put(ddown, index, of_down);

    const Uncertain dh = e.stored_twice(gemm(weighted, e.down));
    const at::Tensor ones = e.gate.value.new_ones(e.gate.value.sizes());
    const Uncertain slope = {layer.through_activation(ones, e.gate.value),
                             e.gate.variance * (CURVATURE * CURVATURE)};
    const Uncertain dgate = e.stored(e.stored(dh * e.up) * e.stored(slope));
    const Uncertain dup = e.stored(dh * e.activated);
    const Uncertain dinner = {at::cat({dgate.value, dup.value}, 1),
                              at::cat({dgate.variance, dup.variance}, 1)};
    dx.add(e, e.stored(gemm(dinner, e.gate_up)));
    put(dgate_up, index, gemm(e.for_a_sum(dinner).t(), {e.rows.value, {}}));
  }
  return {dx.reference(), dweights, dgate_up, ddown};
}

}  // namespace flbench::spec
