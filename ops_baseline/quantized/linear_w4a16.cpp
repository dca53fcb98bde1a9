// SPDX-License-Identifier: Apache-2.0
// The 4-bit linear layer, one result at a time. Each finds and dequantizes its own weights.
#include "ops_baseline/common/baseline.h"
#include "ops_spec/quantized/w4a16_operands.h"

namespace flbench::baseline {
namespace {

template <class T>
struct LinearW4a16 {
  static KernelResult run(const KernelCall& call) {
    const quantized::W4a16<T> p(call);
    return each_element(call, int64_t{p.m} * p.n, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const auto row = static_cast<int>(i % p.n);
      float sum = 0;
      for (int j = 0; j < p.k; ++j) sum += float(p.x[i / p.n * p.k + j]) * p.weight(row, j);
      p.out[i] = T(sum + read_or(p.bias, row, 0));
    });
  }
};

FLBENCH_BASELINE("linear_w4a16", LinearW4a16, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
