// SPDX-License-Identifier: Apache-2.0
// The block-scaled GEMM, one result at a time. Each reads and decodes its own row and column.
#include "ops_baseline/common/baseline.h"
#include "ops_spec/quantized/fp8_operands.h"
#ifdef FLBENCH_FOR_GPU
#include "ops_spec/quantized/ends_check.cuh"
#endif

namespace flbench::baseline {
namespace {

using quantized::BLOCK;
using quantized::from_e4m3;

template <class T>
struct BlockwiseScaledMm {
  static KernelResult run(const KernelCall& call) {
    const quantized::BlockwiseGemm p(call);
    return each_element(call, int64_t{p.m} * p.n, [=] FLBENCH_ON_DEVICE(int64_t i) {
#ifdef FLBENCH_FOR_GPU
      for (int g = 0; i == 0 && p.ends != nullptr && g < p.groups; ++g) quantized::check_end(p, g);
#endif
      const int64_t row = i / p.n, column = i % p.n;
      const int group = p.group_of(row);
      float total = group < p.groups ? p.bias_of<T>(group, column) : 0;
      for (int first = 0; group < p.groups && first < p.k; first += BLOCK) {
        float sum = 0;
        for (int j = first; j < first + BLOCK && j < p.k; ++j)
          sum += from_e4m3(p.a[row * p.k + j]) * from_e4m3(p.weight_row(group, column)[j]);
        total +=
            sum * p.a_scale(row, first / BLOCK) * p.scales_of_column(group, column)[first / BLOCK];
      }
      static_cast<T*>(p.out)[i] = T(total);
    });
  }
};

FLBENCH_BASELINE("blockwise_scaled_mm", BlockwiseScaledMm, outputs[0]);

}  // namespace
}  // namespace flbench::baseline
