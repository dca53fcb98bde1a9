// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/attention/default_route.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>

#include "backends/device/backing_device.h"

namespace flbench::spec::of_attention {
namespace {

/// A symbolic size is taken to be large, and aligned.
int64_t size_or_large(const c10::SymInt& size) {
  return size.maybe_as_int().value_or(1 << 16);
}

bool has_aligned_rows(const at::Tensor& tensor) {
  const auto is_whole = [](const c10::SymInt& elements) {
    return size_or_large(elements) % 8 == 0;
  };
  for (const int64_t d : {0, 1, 2}) {
    const c10::SymInt stride = tensor.sym_stride(d);
    if (size_or_large(tensor.sym_size(d)) > 1 && (!is_whole(stride) || size_or_large(stride) == 0))
      return false;
  }
  return size_or_large(tensor.sym_stride(3)) == 1 && is_whole(tensor.sym_size(3)) &&
         is_whole(tensor.sym_storage_offset());
}

/// Whether the call reaches the wgmma and split-KV kernels.
bool suits_fast_kernels(const Terms& t) {
  return t.q.element_size() == 2 && t.scale.value_or(1) > 0 && device::has_wgmma(t.q.device()) &&
         !(t.mask.defined() && t.mask.scalar_type() == at::kFloat) && has_aligned_rows(t.q) &&
         has_aligned_rows(t.k) && has_aligned_rows(t.v);
}

}  // namespace

bool has_chosen_backend() {
  const at::Context& context = at::globalContext();
  return !context.userEnabledFlashSDP() || !context.userEnabledMemEfficientSDP() ||
         !context.userEnabledMathSDP();
}

bool is_ahead_of_pytorch(const Terms& t) {
  if (t.dropout > 0 || has_chosen_backend() || !suits_fast_kernels(t)) return false;
  const int64_t queries = size_or_large(t.q.sym_size(2));
  const int64_t keys = size_or_large(t.k.sym_size(2));
  const int64_t width = size_or_large(t.q.sym_size(3));
  const bool has_backward = at::GradMode::is_enabled() &&
                            (t.q.requires_grad() || t.k.requires_grad() || t.v.requires_grad());
  if (has_backward && (t.is_deterministic || queries <= 16)) return false;
  if (t.mask.defined()) return true;
  // With few keys, cuDNN's smaller blocks start sooner.
  if (queries > 16) return keys > 128;
  // cuDNN packs a group's heads only for one query, and reads as fast as we do for heads of up to
  // 128. A small call takes longer on the host, where ours is the shorter launch.
  const int64_t key_heads = size_or_large(t.k.sym_size(0)) * size_or_large(t.k.sym_size(1));
  const bool is_grouped = size_or_large(t.q.sym_size(1)) > size_or_large(t.k.sym_size(1));
  const bool is_small = key_heads <= (keys <= 256 ? 64 : keys <= 4096 && is_grouped ? 24 : 0);
  return (queries > 1 && is_grouped) || width > 128 || is_small;
}

}  // namespace flbench::spec::of_attention
