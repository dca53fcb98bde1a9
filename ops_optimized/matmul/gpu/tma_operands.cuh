// SPDX-License-Identifier: Apache-2.0
// A GEMM's operands as TMA reads them: their layouts, tensor maps and tile loads.
#pragma once

#include <optional>

#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::matmul {

namespace hopper = gpu::hopper;

struct OperandLayout : hopper::Layout {
  bool is_k_major;

  /// A K-major operand's box has `lines` rows. An MN-major operand's is 64 by 64.
  CUtensorMap map(int lines) const { return hopper::tensor_map(*this, is_k_major ? lines : 64); }
};

/// Empty if TMA cannot read it.
inline std::optional<OperandLayout> layout_of(const Factor& operand, int element_bytes,
                                              int64_t batches, int64_t lines, int64_t k) {
  const int64_t planes = operand.batch_stride == 0 ? 1 : batches;
  const OperandLayout k_major{
      {operand.data, element_bytes, k, lines, planes, operand.line_stride, operand.batch_stride},
      true};
  if (k > 0 && (operand.k_stride == 1 || k == 1) && k_major.suits_tma()) return k_major;
  const OperandLayout mn_major{
      {operand.data, element_bytes, lines, k, planes, operand.k_stride, operand.batch_stride},
      false};
  if (k > 0 && element_bytes == 2 && operand.line_stride == 1 && mn_major.suits_tma())
    return mn_major;
  return std::nullopt;
}

struct Layouts {
  OperandLayout a, b, up;  ///< Unless the GEMM is gated, up is b.

  /// Empty if the wgmma kernels cannot take the call.
  static std::optional<Layouts> of(const KernelCall& call, const Product& p) {
    const DType dtype = call.inputs[0].dtype;
    if (dtype == DType::F32 || !hopper::is_usable(call)) return std::nullopt;
    const int bytes = dtype == DType::F8E4M3 ? 1 : 2;
    const auto a = layout_of(p.a, bytes, p.batches, p.m, p.k);
    const auto b = layout_of(p.b, bytes, p.groups, p.n, p.k);
    const auto up = p.is_gated() ? layout_of(p.up, bytes, p.groups, p.n, p.k) : b;
    if (!a || !b || !up || up->is_k_major != b->is_k_major) return std::nullopt;
    // A group may start at any row, which must then be a box's row too.
    if (p.ends != nullptr && !a->is_k_major) return std::nullopt;
    return Layouts{*a, *b, *up};
  }
};

inline constexpr const char* NEEDS_HOPPER =
    "needs Hopper, and 8-bit or 16-bit operands aligned for TMA";

/// Loads a k-tile of `lines` rows of a or columns of b, and multicasts it to `blocks` blocks.
template <bool K_MAJOR>
__device__ void load_operand_tile(char* shared, const CUtensorMap& map, int plane, int first,
                                  int lines, int k, hopper::Mbarrier& barrier, int blocks = 1,
                                  bool is_read_once = false) {
  if constexpr (K_MAJOR) {
    hopper::tma_load(shared, map, {k, first, plane}, barrier, blocks, is_read_once);
  } else {
    for (int box = 0; box < lines / 64; ++box) {
      hopper::tma_load(shared + box * hopper::BOX64_BYTES, map, {first + box * 64, k, plane},
                       barrier, blocks, is_read_once);
    }
  }
}

}  // namespace flbench::matmul
