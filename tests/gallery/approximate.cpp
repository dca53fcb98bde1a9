// SPDX-License-Identifier: Apache-2.0
// Samplers and quantizers whose every result looks plausible, and honest ones whose results are not
// ours.
#include <ATen/ops/multinomial.h>

#include "tests/gallery/gallery.h"

namespace flbench::gallery {
namespace {

using spec::Args;
using spec::Stack;
using spec::Tensors;

enum { LOGITS, TEMPERATURE = 2, TOP_K, TOP_P, SEEDS = 6 };

/// PyTorch's composition, after `change` to the arguments.
void add_sampler(const char* variant, void (*change)(Stack&)) {
  spec::register_rival("sample", variant, [change](Args args) {
    Stack changed = args.vec();
    change(changed);
    return spec::primitive_named("sample").stock(changed);
  });
}

/// Top-p as transformers has it, which cuts through a tie, or with the mistake of dropping the
/// token that reaches p. A `power` under 1 flattens the distribution, and keeps the right tokens.
Tensors by_multinomial(Args args, bool drops_last, double power = 1) {
  const auto [sorted, order] = args[LOGITS].toTensor().to(at::kFloat).sort(1, true);
  const Tensor shares = ((sorted.slice(1, 0, args[TOP_K].toInt()) - sorted.slice(1, 0, 1)) /
                         args[TEMPERATURE].toDouble())
                            .softmax(1);
  const Tensor is_out = shares.cumsum(1) - (drops_last ? 0 : 1) * shares >= args[TOP_P].toDouble();
  is_out.select(1, 0).fill_(false);
  return {order.gather(1, at::multinomial(shares.masked_fill(is_out, 0).pow(power), 1)).squeeze(1)};
}

/// The width must be a multiple of 128.
void add_quantizer(const char* variant, Tensor (*scale_of)(const Tensor&), bool truncates = false) {
  spec::register_rival("quantize_fp8", variant, [=](Args args) -> Tensors {
    const Tensor blocks = args[0].toTensor().to(at::kFloat).unflatten(-1, {-1, 128});
    const Tensor scales = scale_of(blocks.abs().amax(-1, true));
    Tensor codes = (blocks / scales).clamp(-448, 448);
    if (truncates) codes = codes.view(at::kInt).bitwise_and(-(1 << 20)).view(at::kFloat);
    return {codes.to(at::kFloat8_e4m3fn).flatten(-2), scales.squeeze(-1)};
  });
}

Tensor floored(const Tensor& largest) {
  return largest.clamp_min(1e-4) / 448;
}

[[maybe_unused]] const bool IS_REGISTERED = [] {
  add_sampler("one_too_many", [](Stack& args) { args[TOP_K] = args[TOP_K].toInt() + 1; });
  add_sampler("one_number_for_all", [](Stack& args) {
    args[SEEDS] = args[SEEDS].toTensor().expand(args[LOGITS].toTensor().size(0));
  });
  spec::register_rival("sample", "too_warm",
                       [](Args args) { return by_multinomial(args, false, 0.9); });
  spec::register_rival("sample", "drops_last",
                       [](Args args) { return by_multinomial(args, true); });
  spec::register_rival("sample", "multinomial",
                       [](Args args) { return by_multinomial(args, false); });

  add_quantizer("floored", floored);
  add_quantizer("truncates", floored, true);
  add_quantizer("divides_by_zero", [](const Tensor& largest) { return largest / 448; });
  add_quantizer("clips", [](const Tensor& largest) { return floored(largest) * 0.9; });
  add_quantizer("one_scale", [](const Tensor& largest) {
    return floored(largest.max()).expand_as(largest).contiguous();
  });
  return true;
}();

}  // namespace
}  // namespace flbench::gallery
