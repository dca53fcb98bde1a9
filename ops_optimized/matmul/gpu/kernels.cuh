// SPDX-License-Identifier: Apache-2.0
// The GPU's GEMM kernels. Each declines what it cannot take.
#pragma once

#include <optional>

#include "flbench/gpu_kernel.cuh"
#include "ops_optimized/matmul/gpu/plan.h"
#include "ops_optimized/matmul/tile_scheduler.h"

namespace flbench::matmul {

/// TMA and wgmma, by the plan that the cost model expects to be fastest, or by a given one.
KernelResult wgmma_gemm(const KernelCall& call, const Product& p);
KernelResult wgmma_gemm_by_plan(const KernelCall& call, const Product& p, const Plan& plan);

struct Layouts;

/// Their two kernels, for a plan that suits the call. Reports show the kernel as `name`. With
/// `k_ends`, both operands are MN-major, and batch i has the K from k_ends[i - 1] to k_ends[i].
KernelResult persistent_gemm(const KernelCall& call, const Product& p, const Layouts& layouts,
                             const Plan& plan, const char* name, const int32_t* k_ends = nullptr);
KernelResult split_k_gemm(const KernelCall& call, const Product& p, const Layouts& layouts,
                          const Plan& plan, const char* name);

/// How many clusters of so many blocks the card holds at once, with an SM for each block.
int split_k_capacity(int splits);

constexpr int FEW_ROWS = 32;

/// mma.sync straight from memory, for up to FEW_ROWS rows and aligned K-major operands.
KernelResult few_rows_gemm(const KernelCall& call, const Product& p);

/// The same GEMM, on aligned copies of any operands that TMA cannot read. Empty if copies would not
/// help.
std::optional<Product> with_aligned_operands(const KernelCall& call, Product p);

/// mma.sync, for 16-bit types at any alignment, from Ampere on.
KernelResult mma_gemm(const KernelCall& call, const Product& p);

/// SIMT fp32 arithmetic, for every type and card.
KernelResult fma_gemm(const KernelCall& call, const Product& p);

/// Whether every row of 16-bit results starts on a 16-byte boundary.
inline bool has_vector_rows(const Product& p) {
  const auto address = [](const void* data) { return reinterpret_cast<uintptr_t>(data); };
  return p.n % 8 == 0 && (address(p.out) | address(p.saved[0]) | address(p.saved[1])) % 16 == 0;
}

/// Calls `body(std::bool_constant<flag>{})`.
template <class Body>
auto with_flag(bool flag, Body body) {
  return flag ? body(std::true_type{}) : body(std::false_type{});
}

}  // namespace flbench::matmul
