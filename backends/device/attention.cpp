// SPDX-License-Identifier: Apache-2.0
// scaled_dot_product_attention asks a dispatch stub which fused kernel to use.
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/constant_pad_nd.h>

#include <cmath>

#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"

namespace flbench::device {
namespace {

int64_t backing_choice(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                       const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                       std::optional<double> scale, bool enable_gqa) {
  return at::_ops::_fused_sdp_choice::redispatch(
      c10::DispatchKeySet(backing_key()), stand_in(query), stand_in(key), stand_in(value),
      mask ? std::optional(stand_in(*mask)) : std::nullopt, dropout, is_causal, scale, enable_gqa);
}

/// Once flash attention is chosen, PyTorch calls the CPU's operator for any device that it does not
/// know. This turns that call into the GPU's, which needs heads of a multiple of 8 channels.
std::tuple<at::Tensor, at::Tensor> gpu_flash_attention(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value, double dropout,
    bool is_causal, const std::optional<at::Tensor>& mask, std::optional<double> scale) {
  TORCH_CHECK(!mask || !mask->defined(), "flash attention on a GPU takes no mask");
  const int64_t channels = query.sym_size(-1).guard_int(__FILE__, __LINE__);
  const int64_t missing = -channels & 7;
  const auto padded = [&](const at::Tensor& tensor) {
    return missing == 0 ? tensor : at::constant_pad_nd(tensor, {0, missing});
  };
  const auto results = at::_scaled_dot_product_flash_attention(
      padded(query), padded(key), padded(value), dropout, is_causal, /*return_debug_mask=*/false,
      scale.value_or(1 / std::sqrt(channels)));
  const at::Tensor& output = std::get<0>(results);
  return {missing == 0 ? output : output.slice(-1, 0, channels), std::get<1>(results)};
}

}  // namespace

void register_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(backing_choice);
  if (backing_type() != c10::kCPU) {
    override_composite<gpu_flash_attention>("_scaled_dot_product_flash_attention_for_cpu");
  }
}

}  // namespace flbench::device
