// SPDX-License-Identifier: Apache-2.0
// The expert layer in PyTorch's operators, with a sort and its grouped GEMM.
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>

#include "ops_spec/experts/layer.h"
#include "ops_spec/matmul/stock_grouped_mm.h"

namespace flbench::spec {
namespace {

/// A pair with no expert goes to the last one, with a weight of 0.
class SortedPairs {
 public:
  explicit SortedPairs(const ExpertLayer& layer) : layer_(layer) {
    layer.check_ids();
    const int64_t experts = layer.down.size(0);
    const auto [ids, order] = layer.ids.flatten().sort(/*stable=*/true, 0, false);
    places_ = order.scatter(0, order, at::arange(order.numel(), order.options()));
    tokens_ = order.floor_divide(std::max<int64_t>(layer.ids.size(1), 1));
    ends = at::searchsorted(ids.clamp_max(experts - 1), at::arange(experts, ids.options()),
                            /*out_int32=*/true, /*right=*/true);
    has_none = (ids == experts).unsqueeze(1);
    weights = layer.weights.reshape({-1, 1}).index_select(0, order).masked_fill(has_none, 0);
  }

  at::Tensor spread(const at::Tensor& rows) const { return rows.index_select(0, tokens_); }

  /// As [tokens, top_k, width].
  at::Tensor unsorted(const at::Tensor& rows) const {
    return rows.index_select(0, places_).unflatten(0, layer_.ids.sizes());
  }

  at::Tensor times(const at::Tensor& rows, const at::Tensor& matrices) const {
    return primitive_named("grouped_mm").stock(Stack{rows, matrices, ends})[0];
  }

  /// The gradients of times(rows, matrices.mT()). Every row has an expert, so unlike grouped_mm's
  /// stock this need not wait to read the offsets.
  Tensors through_gemm(const at::Tensor& gradient, const at::Tensor& rows,
                       const at::Tensor& matrices) const {
    if (suits_stock_grouped_mm(rows, matrices.mT(), ends) &&
        suits_stock_grouped_mm(gradient, matrices, ends)) {
      return {at::_grouped_mm(gradient, matrices, ends),
              matrices.is_contiguous() ? at::_grouped_mm(gradient.t(), rows, ends).mT()
                                       : at::_grouped_mm(rows.t(), gradient, ends)};
    }
    return primitive_named("grouped_mm_backward")
        .stock(Stack{gradient, rows, matrices.mT(), ends, c10::List<bool>({true, true})});
  }

  at::Tensor ends, has_none, weights;

 private:
  const ExpertLayer& layer_;
  at::Tensor places_, tokens_;
};

}  // namespace

Tensors composed_layer(const ExpertLayer& layer) {
  const SortedPairs pairs(layer);
  const at::Tensor inner = pairs.times(pairs.spread(layer.input), layer.gate_up.mT());
  const std::vector<at::Tensor> halves = inner.tensor_split(2, 1);
  const at::Tensor rows = pairs.times(layer.activated(halves[0]) * halves[1], layer.down.mT());
  return {pairs.unsorted(rows * pairs.weights).sum(1).to(layer.input.scalar_type()), inner};
}

Tensors composed_gradients(const ExpertLayer& layer, const at::Tensor& inner) {
  const SortedPairs pairs(layer);
  const auto weighted = [&](const at::Tensor& rows) {
    return (rows * pairs.weights).to(rows.scalar_type());
  };
  const at::Tensor rows = pairs.spread(layer.input);
  const std::vector<at::Tensor> halves =
      (at::GradMode::is_enabled() ? pairs.times(rows, layer.gate_up.mT())
                                  : inner.masked_fill(pairs.has_none, 0))
          .tensor_split(2, 1);
  const at::Tensor activated = layer.activated(halves[0]);
  const at::Tensor hidden = activated * halves[1];
  const Tensors down =
      pairs.through_gemm(pairs.spread(layer.gradient), weighted(hidden), layer.down);
  const at::Tensor dh = weighted(down[0]);
  const Tensors up = pairs.through_gemm(
      at::cat({layer.through_activation(dh * halves[1], halves[0]), dh * activated}, 1), rows,
      layer.gate_up);
  const at::Tensor dweights = (down[0] * hidden).sum(1, true, layer.weights.scalar_type());
  return {pairs.unsorted(up[0]).sum(1),
          pairs.unsorted(dweights.masked_fill(pairs.has_none, 0)).squeeze(2), up[1].mT(),
          down[1].mT()};
}

}  // namespace flbench::spec
