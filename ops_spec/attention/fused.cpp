// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/fused.h"

#include <ATen/SDPBackend.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/where.h>

#include "ops_spec/attention/composition.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_attention {
namespace {

using Backend = at::SDPBackend;

bool is_aligned(const at::Tensor& tensor) {
  const auto is_whole = [](int64_t elements) { return elements % 8 == 0; };
  return tensor.stride(3) == 1 && is_whole(tensor.storage_offset()) && is_whole(tensor.size(3)) &&
         std::ranges::all_of(tensor.strides().slice(0, 3), is_whole);
}

/// The kernel that F.scaled_dot_product_attention would choose.
Backend choice_for(const Terms& t) {
  const bool is_fusable =
      std::ranges::none_of(Tensors{t.q, t.k, t.v, t.dout}, is_wrapped) && !t.mask.defined() &&
      t.dropout == 0 && !t.changes_logits() && t.scale.value_or(1) > 0 && t.q.numel() > 0 &&
      t.k.numel() > 0 &&
      (!is_on_gpu(t.q) || (is_aligned(t.q) && is_aligned(t.k) && is_aligned(t.v)));
  if (!is_fusable) return Backend::math;
  return static_cast<Backend>(at::_fused_sdp_choice(t.q, t.k, t.v, {}, 0, t.is_causal(), t.scale,
                                                    t.q.size(1) != t.k.size(1)));
}

/// FlashAttention's own arguments. It aligns a band to the bottom right, and gives a query that
/// sees nothing an lse of +inf, so each sequence must have as many keys as queries.
struct Flash {
  static bool takes(const Terms& t) {
    if (!is_on_gpu(t.q) || t.q.size(3) != t.v.size(3) || t.q.size(2) != t.k.size(2) ||
        !t.q_offsets.is_same(t.k_offsets) || t.q_offsets.numel() == 1) {
      return false;
    }
    const Backend backend = choice_for(t);
    return backend == Backend::flash_attention || backend == Backend::cudnn_attention;
  }

  explicit Flash(const Terms& t)
      : longest(std::min(t.longest, t.q.size(2))),
        left(t.left == attention::UNLIMITED ? -1 : t.left),
        right(t.right == attention::UNLIMITED ? -1 : t.right) {
    if (t.q_offsets.defined()) offsets = t.q_offsets.contiguous();
  }

  at::Tensor theirs(const at::Tensor& ours) const {
    return offsets.defined() ? ours.transpose(1, 2).squeeze(0) : ours.transpose(1, 2);
  }
  at::Tensor ours(const at::Tensor& theirs) const {
    return (offsets.defined() ? theirs.unsqueeze(0) : theirs).transpose(1, 2);
  }

  at::Tensor offsets;
  int64_t longest, left, right;
};

bool suits_cpu_kernel(const Terms& t) {
  return !is_on_gpu(t.q) && !t.q_offsets.defined() && t.has_plain_band() &&
         choice_for(t) == Backend::flash_attention;
}

}  // namespace

at::Tensor on_boundary(const at::Tensor& tensor) {
  if (!is_on_gpu(tensor) || tensor.is_nested() || tensor.dim() == 0) return tensor;
  // PyTorch chooses its kernel by the width alone, and that kernel then checks every stride.
  const auto is_off = [&](const c10::SymInt& elements) {
    return elements.maybe_as_int().value_or(0) * tensor.element_size() % 16 != 0;
  };
  const c10::SymIntArrayRef strides = tensor.sym_strides();
  if (!is_off(tensor.sym_size(-1)) && std::any_of(strides.begin(), strides.end() - 1, is_off))
    return tensor.clone(at::MemoryFormat::Contiguous);
  return tensor.sym_storage_offset() % 8 != 0 ? tensor.clone() : tensor;
}

at::Tensor pytorch_attention(const Terms& t, bool enable_gqa) {
  const bool needs_band = t.is_banded() && (t.mask.defined() || !t.has_plain_band());
  at::Tensor mask = t.mask;
  if (needs_band) {
    const at::Tensor band = band_of(t, t.q.scalar_type());
    mask = !mask.defined()                   ? band
           : mask.scalar_type() == at::kBool ? at::where(mask, band, -INFINITY)
                                             : mask + band;
  }
  // cuDNN gives NaN for a masked score unless the scale is positive.
  const double scale = t.scale.value_or(1);
  const at::Tensor q = scale > 0 ? on_boundary(t.q) : t.q * (scale < 0 ? -1 : 0);
  // The composite itself, which on the flagos device no route then leads back from.
  return at::native::scaled_dot_product_attention(
      q, on_boundary(t.k), on_boundary(t.v), mask.defined() ? std::optional(mask) : std::nullopt,
      t.dropout, t.is_banded() && !needs_band,
      scale > 0   ? t.scale
      : scale < 0 ? -scale
                  : 1,
      enable_gqa);
}

std::optional<Tensors> fused_forward(const Terms& t) {
  if (suits_cpu_kernel(t)) {
    auto [out, lse] = at::_scaled_dot_product_flash_attention_for_cpu(t.q, t.k, t.v, 0,
                                                                      t.is_causal(), {}, t.scale);
    return Tensors{out, lse};
  }
  if (!t.q_offsets.defined() || !Flash::takes(t)) return std::nullopt;
  const Flash flash(t);
  const auto results = at::_flash_attention_forward(
      flash.theirs(t.q), flash.theirs(t.k), flash.theirs(t.v), flash.offsets, flash.offsets,
      flash.longest, flash.longest, 0, t.is_causal(), false, t.softmax_scale(), flash.left,
      flash.right);
  return Tensors{flash.ours(std::get<0>(results)), std::get<1>(results).unsqueeze(0)};
}

std::optional<Tensors> fused_backward(const Terms& t) {
  if (at::GradMode::is_enabled() &&
      (t.q.requires_grad() || t.k.requires_grad() || t.v.requires_grad() || t.dout.requires_grad()))
    return std::nullopt;
  if (suits_cpu_kernel(t)) {
    auto [dq, dk, dv] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        t.dout, t.q, t.k, t.v, t.out, t.lse, 0, t.is_causal(), {}, t.scale);
    return Tensors{dq, dk, dv};
  }
  if (!is_on_gpu(t.q) || t.is_deterministic) return std::nullopt;
  const at::Tensor unused_seed = t.q.new_empty({2}, at::kLong);
  if (!t.q_offsets.defined() && t.has_plain_band() && choice_for(t) == Backend::cudnn_attention) {
    auto [dq, dk, dv] = at::_scaled_dot_product_cudnn_attention_backward(
        laid_out_as(new_rows(t.out, t.out.size(3)), on_boundary(t.dout)), t.q, t.k, t.v, t.out,
        t.lse.unsqueeze(-1), unused_seed[0], unused_seed[1], {}, {}, {}, t.q.size(2), t.k.size(2),
        0, t.is_causal(), t.scale);
    return Tensors{dq, dk, dv};
  }
  if (!Flash::takes(t)) return std::nullopt;
  const Flash flash(t);
  auto [dq, dk, dv] = at::_flash_attention_backward(
      flash.theirs(on_boundary(t.dout)), flash.theirs(t.q), flash.theirs(t.k), flash.theirs(t.v),
      flash.theirs(t.out), flash.offsets.defined() ? t.lse[0] : t.lse, flash.offsets, flash.offsets,
      flash.longest, flash.longest, 0, t.is_causal(), unused_seed, unused_seed[0],
      t.softmax_scale(), flash.left, flash.right);
  return Tensors{flash.ours(dq), flash.ours(dk), flash.ours(dv)};
}

}  // namespace flbench::spec::of_attention
