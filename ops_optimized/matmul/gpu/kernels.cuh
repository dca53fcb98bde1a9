// SPDX-License-Identifier: Apache-2.0
// The GPU's GEMM kernels. Each declines what it cannot take.
#pragma once

#include <optional>

#include "flbench/gpu_kernel.cuh"
#include "ops_optimized/matmul/tile_scheduler.h"

namespace flbench::matmul {

/// TMA and wgmma, on tiles of 128 rows by 64, 128 or 256 `columns`. A cluster has 1 or 2 `blocks`.
KernelResult wgmma_gemm(const KernelCall& call, const Product& p, int columns, int blocks);

constexpr int SKINNY_M = 64;

/// For up to SKINNY_M rows. A block takes 64 or 128 `columns`, and `splits` is the split-K count.
KernelResult wgmma_skinny_gemm(const KernelCall& call, const Product& p, int columns, int splits);

/// The same GEMM, on aligned copies of any operands that TMA cannot read. Empty if copies would not
/// help.
std::optional<Product> with_aligned_operands(const KernelCall& call, Product p);

/// mma.sync, for 16-bit types at any alignment, from Ampere on.
KernelResult mma_gemm(const KernelCall& call, const Product& p);

/// SIMT fp32 arithmetic, for every type and card.
KernelResult fma_gemm(const KernelCall& call, const Product& p);

/// Calls `body(std::bool_constant<flag>{})`.
template <class Body>
KernelResult with_flag(bool flag, Body body) {
  return flag ? body(std::true_type{}) : body(std::false_type{});
}

}  // namespace flbench::matmul
