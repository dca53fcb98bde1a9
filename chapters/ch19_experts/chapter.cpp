// SPDX-License-Identifier: Apache-2.0
// A mixture-of-experts layer. Each token goes through the two experts with the highest logits, each
// of them silu(x up) down, and gets their weighted sum. Some experts are more popular than others.
#include <ATen/TensorOperators.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros_like.h>

#include "chapters/ch19_experts/layer.h"

namespace flbench::chapters::experts {

Tensors draw_layer(const Draw& draw) {
  const int64_t count = draw.shape[0], tokens = draw.shape[1];
  const int64_t width = draw.shape[2], hidden = draw.shape[3];
  const auto weight = [&](int64_t from, int64_t to) {
    return (draw.normal({count, from, to}) / std::sqrt(from)).to(draw.usual_dtype());
  };
  return {draw.normal({tokens, width}).to(draw.usual_dtype()),
          draw.normal({tokens, count}) + draw.normal({count}) / 2, weight(width, hidden),
          weight(hidden, width)};
}

/// Every expert takes every token, with a share of 0 in most, so no routing is taken on trust.
spec::Reference dense_reference(const Tensors& inputs, c10::Device /*backing*/) {
  const Layer layer(inputs);
  const at::Tensor x = layer.x.to(at::kDouble), logits = layer.logits.to(at::kDouble);
  const at::Tensor chosen = layer.choose().second;
  const at::Tensor shares =
      at::zeros_like(logits).scatter_(1, chosen, logits.gather(1, chosen).softmax(1));
  at::Tensor y = at::zeros_like(x);
  at::Tensor size = at::zeros_like(x);
  for (int64_t e = 0; e < layer.experts(); ++e) {
    const at::Tensor hidden = at::silu(x.mm(layer.up[e].to(at::kDouble))) * shares.narrow(1, e, 1);
    const at::Tensor down = layer.down[e].to(at::kDouble);
    y.addmm_(hidden, down);
    size += hidden.square().mm(down.square()).sqrt();
  }
  // The hidden values are rounded twice, and each expert's result once. Each is a sum as well.
  const double sums = spec::summing_error(x.size(1)) + spec::summing_error(layer.up.size(2));
  return {y, (size + size.mean()) * (2 * spec::epsilon(layer.x.scalar_type()) + 2 * sums)};
}

const bool IS_ADDED = define_chapter({
    .name = "ch19_experts",
    .summary = "a loop over experts against a sort and grouped GEMMs, on experts x tokens x "
               "width x hidden",
    .timer = "wall",
    .variants = {"baseline", "optimized"},
    .problems = {{
        .name = "mixture",
        .gpu_shape = "64x4096x1024x512",
        .cpu_shape = "32x512x256x128",
        .inputs = draw_layer,
        .reference = dense_reference,
    }},
});

}  // namespace flbench::chapters::experts
