// SPDX-License-Identifier: Apache-2.0
// Each expert in turn finds its tokens, multiplies them and adds them back. Finding them makes the
// host wait for the device, and one expert's few tokens cannot fill a GPU.
#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "chapters/ch19_experts/layer.h"

namespace flbench::chapters::experts {

class Loop final : public Routed {
  at::Tensor apply(const Layer& layer, bool multiplies) const override {
    const auto [shares, chosen] = layer.choose();
    at::Tensor y = at::zeros_like(layer.x, at::kFloat);
    for (int64_t e = 0; e < layer.experts(); ++e) {
      const std::vector<at::Tensor> places = at::where(chosen == e);
      const at::Tensor& tokens = places[0];
      if (tokens.numel() == 0) continue;
      at::Tensor rows = layer.x.index_select(0, tokens);
      if (multiplies) rows = at::silu(rows.mm(layer.up[e])).mm(layer.down[e]);
      y.index_add_(0, tokens, rows * shares.index({tokens, places[1]}).unsqueeze(1));
    }
    return y.to(layer.x.dtype());
  }

  std::string kernel() const override { return "loop_over_experts"; }
};

const bool HAS_BASELINE = add_variant<Loop>("mixture", "baseline");

}  // namespace flbench::chapters::experts
