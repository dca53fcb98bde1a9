// SPDX-License-Identifier: Apache-2.0
// A GEMM's operands as TMA reads them: their layouts and tensor maps.
#pragma once

#include <optional>

#include "ops_optimized/common/gpu/tile/shared_tile.cuh"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::matmul {

namespace hopper = gpu::hopper;
namespace tile = gpu::tile;

struct OperandLayout : hopper::Layout {
  /// For a tile of so many lines, which `blocks` blocks share.
  tile::Boxes boxes(int lines, int blocks) const {
    if (is_k_major) return {blocks, lines / blocks, true, blocks};
    return {static_cast<int>(gpu::ceil_div(lines, 64)), 64, false, blocks};
  }

  int64_t lines() const { return is_k_major ? rows : width; }

  /// For a loader that stops at the line `end`.
  tile::TensorMaps maps(const tile::Boxes& boxes, int end) const {
    tile::TensorMaps both;
    const int cut = is_k_major && end == rows ? end % boxes.lines : 0;
    both.whole = hopper::tensor_map(*this, is_k_major ? std::min(boxes.lines, end) : boxes.lines);
    both.edge = cut == 0 || cut == end ? both.whole : hopper::tensor_map(*this, cut);
    return both;
  }

  bool is_k_major;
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

/// The size of an operand's element, or 0 if the wgmma kernels do not take the call's type.
inline int wgmma_element_bytes(const KernelCall& call, const Product& p) {
  const DType dtype = call.inputs[0].dtype;
  if ((dtype == DType::F32 && !p.allows_tf32) || !hopper::is_usable(call)) return 0;
  return dtype == DType::F8E4M3 ? 1 : dtype == DType::F32 ? 4 : 2;
}

struct Layouts {
  OperandLayout a, b, up;  ///< Unless the GEMM is gated, up is b.

  /// Empty if the wgmma kernels cannot take the call.
  static std::optional<Layouts> of(const KernelCall& call, const Product& p) {
    const int bytes = wgmma_element_bytes(call, p);
    if (bytes == 0) return std::nullopt;
    const auto a = layout_of(p.a, bytes, p.batches, p.m, p.k);
    const auto b = layout_of(p.b, bytes, p.groups, p.n, p.k);
    const auto up = p.is_gated() ? layout_of(p.up, bytes, p.groups, p.n, p.k) : b;
    if (!a || !b || !up || up->is_k_major != b->is_k_major) return std::nullopt;
    // A group may start at any row, which must then be a box's row too.
    if (p.ends != nullptr && !a->is_k_major) return std::nullopt;
    return Layouts{*a, *b, *up};
  }
};

/// Whether to launch as a programmatic dependent. That hides a launch behind a kernel that is still
/// running, and otherwise costs half a microsecond. A weight's gradient, whose a is MN-major, is
/// the one GEMM that is known to follow another.
inline bool overlaps_previous(const Layouts& layouts) {
  return !layouts.a.is_k_major;
}

inline constexpr const char* NEEDS_HOPPER =
    "needs Hopper, and 8-bit, 16-bit or TF32 operands aligned for TMA";

}  // namespace flbench::matmul
