// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/gemm_cases.h"

#include <ATen/TensorOperators.h>
#include <c10/util/accumulate.h>

namespace flbench::spec {

Reference exact_gemm(const at::Tensor& a, const at::Tensor& b, int64_t terms,
                     double operand_error) {
  const at::Tensor left = a.to(at::kDouble);
  const at::Tensor right = b.to(at::kDouble);
  const at::Tensor value = left.matmul(right);
  // A running sum wanders about as far as this from zero, and each step rounds it.
  const at::Tensor reach = left.square().matmul(right.square()).sqrt_().add_(value.abs());
  double error = 4 * summing_error(terms) + operand_error;
  // Tensor cores cut each sum of 16 terms short, always towards zero. Of fp8 sums they keep 14
  // bits.
  if (std::min(a.element_size(), b.element_size()) < 4)
    error += static_cast<double>(terms) / 16 * F32_EPSILON;
  if (a.element_size() == 1) error += 0x1p-9;
  return {value, reach * error};
}

GemmShape::GemmShape(const Problem& problem) : n(problem.shape().back()) {
  const std::vector<int64_t>& sizes = problem.shape();
  if (sizes.size() == 2) m = sizes[0];
  if (sizes.size() < 3) return;
  batch.assign(sizes.begin(), sizes.end() - 3);
  batches = c10::multiply_integers(batch);
  m = sizes.end()[-3];
  n = sizes.end()[-2];
  k = sizes.back();
}

std::vector<Params> gemm_edge_cases(const Params& options) {
  return cases_of({"5x8x0", "1x8x8", "7x136x200", "17x64x72", "64x72x264", "65x264x136",
                   "136x40x64", "131x67x35"},
                  options);
}

std::vector<Params> gpu_gemm_edge_cases(const Params& options) {
  return cases_of({"2312x4104x328", "1400x1032x1160", "64x4096x14336", "3x1000x5000",
                   "31x20000x520", "777x1001x515"},
                  options);
}

}  // namespace flbench::spec
