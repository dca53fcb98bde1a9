// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/case_masks.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <cfloat>

namespace flbench::spec::of_attention {
namespace {

/// As transformers makes it for a decoder whose rows are padded on the left: causal, with the
/// type's minimum for a hidden key. A padding token's query has that for every key.
at::Tensor padding_mask(const Case& c, const at::Tensor& like) {
  const auto count = [&](int64_t end) { return at::arange(end, like.options().dtype(at::kLong)); };
  const at::Tensor padding = ((count(c.batches) + 1) * c.keys).div(c.batches + 2, "floor");
  const at::Tensor is_hidden =
      (count(c.keys) < padding.view({c.batches, 1, 1, 1})) |
      (count(c.keys) > count(c.queries).unsqueeze(1) + (c.keys - c.queries));
  const double minimum = like.scalar_type() == at::kHalf       ? -65504
                         : like.scalar_type() == at::kBFloat16 ? -0x1.fep127
                                                               : -FLT_MAX;
  return like.new_zeros(is_hidden.sizes()).masked_fill_(is_hidden, minimum);
}

/// Bool [batch, 1, 1, keys], as for an encoder whose rows are padded on the right, by up to half.
at::Tensor key_padding(const Case& c, const at::Tensor& like) {
  const auto count = [&](int64_t end) { return at::arange(end, like.options().dtype(at::kLong)); };
  const at::Tensor padding = ((count(c.batches) + 1) * c.keys).div(2 * c.batches, "floor");
  return count(c.keys) < c.keys - padding.view({c.batches, 1, 1, 1});
}

/// Bool, and another for each batch entry and head. One in three squares of 300 is visible, so a
/// kernel's tiles are hidden, whole or cut.
at::Tensor block_mask(const Case& c, const at::Tensor& like) {
  const auto count = [&](int64_t end) { return at::arange(end, like.options().dtype(at::kLong)); };
  const auto square = [&](int64_t end) { return count(end).div(300, "floor").remainder(3); };
  const at::Tensor shift = count(c.batches).view({c.batches, 1, 1, 1}) +
                           count(c.heads.of_queries).view({c.heads.of_queries, 1, 1});
  return (square(c.queries).unsqueeze(1) + shift).remainder(3) == square(c.keys);
}

}  // namespace

Option mask_option() {
  return {"mask", "none", {"none", "bool", "bias", "padding", "keys", "blocks", "shared_bias"}};
}

c10::IValue new_mask(const std::string& kind, const Case& c, const at::Tensor& q,
                     InputMaker& make) {
  c10::IValue mask;
  if (kind == "bool") mask = make.integers({c.batches, 1, c.queries, c.keys}, 4) > 0;
  if (kind == "bias") mask = make.normal({c.batches, c.heads.of_queries, c.queries, c.keys});
  if (kind == "shared_bias") mask = make.normal({1, c.heads.of_queries, c.queries, c.keys});
  if (kind == "keys") mask = key_padding(c, q);
  if (kind == "blocks") mask = block_mask(c, q);
  if (kind == "padding") mask = padding_mask(c, q);
  return mask;
}

}  // namespace flbench::spec::of_attention
