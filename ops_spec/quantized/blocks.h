// SPDX-License-Identifier: Apache-2.0
// What the specs of the quantized operators share.
#pragma once

#include <ATen/ops/constant_pad_nd.h>

#include "backends/device/backing_device.h"
#include "backends/routing/kernel_table.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/quantized/fp8_operands.h"

namespace flbench::spec {

inline c10::SymInt blocks_of(const c10::SymInt& count, int64_t size = quantized::BLOCK) {
  return (count + (size - 1)) / size;
}

/// Repeats each element along `dim` for a block of `size`, up to `count` in all.
inline at::Tensor spread_blocks(const at::Tensor& scales, int64_t dim, int64_t size,
                                const c10::SymInt& count) {
  return (size == 1 ? scales : scales.repeat_interleave(size, dim)).narrow_symint(dim, 0, count);
}

/// Contiguous, aligned to 16 bytes, and padded with zeros to a width that is a multiple of `step`.
inline Operand tma_operand(const at::Tensor& tensor, int64_t step = 1) {
  if (!tensor.defined()) return {};
  if (const int64_t rest = tensor.size(-1) % step; rest != 0) {
    const at::Tensor bits = tensor.element_size() == 1 ? tensor.view(at::kByte) : tensor;
    return as_is(
        at::constant_pad_nd(bits, {0, step - rest}).contiguous().view(tensor.scalar_type()));
  }
  return aligned_operand(tensor);
}

/// The untuned_variant() of a GEMM whose stock dequantizes the whole weight first. Only Hopper has
/// GPU kernels. On a CPU, stock's library GEMM makes up for that pass over many rows.
inline std::string_view dequantizing_variant(const at::Tensor& rows, bool suits_hopper) {
  constexpr int64_t FEW_ROWS = 32;
  const bool is_ahead = rows.is_cpu() ? rows.sym_numel() <= rows.sym_size(-1) * FEW_ROWS
                                      : suits_hopper && device::has_wgmma(rows.device());
  return is_ahead ? routing::OPTIMIZED : routing::STOCK;
}

}  // namespace flbench::spec
