// SPDX-License-Identifier: Apache-2.0
// The shapes and the reference of a GEMM, in any family.
#pragma once

#include "ops_spec/common/operator.h"

namespace flbench::spec {

/// a b in fp64, with what a sum of `terms` products in fp32 may lose. `operand_error` is
/// what each product may lose besides, as a share of their sum's usual size.
Reference exact_gemm(const at::Tensor& a, const at::Tensor& b, int64_t terms,
                     double operand_error = 0);

/// A problem's shape, read as [batch..., m, n, k]. A shorter one is [m, n] or [n].
struct GemmShape {
  explicit GemmShape(const Problem& problem);

  std::vector<int64_t> batch;
  int64_t batches = 1, m = 1, n, k = 40;
};

/// Sizes on both sides of each tile's, and few rows.
std::vector<Params> gemm_edge_cases(const Params& options = {});
/// More tiles than a card holds at once, and long sums.
std::vector<Params> gpu_gemm_edge_cases(const Params& options = {});

}  // namespace flbench::spec
