// SPDX-License-Identifier: Apache-2.0
// One sort puts each expert's tokens side by side, and the operator grouped_mm multiplies them all
// in one launch. It reads the groups' bounds on the device, so the host never waits.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/silu.h>

#include "chapters/ch19_experts/layer.h"

namespace flbench::chapters::experts {

class Grouped final : public Routed {
  at::Tensor apply(const Layer& layer, bool multiplies) const override {
    const auto [shares, chosen] = layer.choose();
    const auto [sorted, order] = chosen.flatten().sort();
    const at::Tensor ends = at::searchsorted(sorted, at::arange(layer.experts(), sorted.options()),
                                             /*out_int32=*/true, /*right=*/true);
    at::Tensor rows = layer.x.index_select(0, order.div(chosen.size(1), "floor"));
    if (multiplies) {
      rows = at::silu(run_optimized("grouped_mm", {rows, layer.up, ends})[0]);
      rows = run_optimized("grouped_mm", {rows, layer.down, ends})[0];
    }
    const at::Tensor by_token =
        at::empty_like(rows).index_copy_(0, order, rows).unflatten(0, chosen.sizes());
    return (by_token * shares.unsqueeze(2)).sum(1).to(layer.x.dtype());
  }

  std::string kernel() const override { return "sort_and_grouped_mm"; }
};

const bool HAS_OPTIMIZED = add_variant<Grouped>("mixture", "optimized");

}  // namespace flbench::chapters::experts
