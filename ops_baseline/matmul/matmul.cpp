// SPDX-License-Identifier: Apache-2.0
// Naive GEMM: each result is a loop over k, straight from memory, with no tiling.
#include "ops_baseline/activation/gelu_formula.h"
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::baseline {
namespace {

using matmul::Activation;

template <class In>
FLBENCH_ON_DEVICE float dot(const matmul::Product& p, const matmul::Factor& b, int64_t batch,
                            int64_t group, int64_t row, int64_t column) {
  float sum = 0;
  for (int64_t k = 0; k < p.k; ++k)
    sum += float(*p.a.at<In>(batch, row, k)) * float(*b.at<In>(group, column, k));
  return sum;
}

template <class In, class Out>
KernelResult naive_gemm(const KernelCall& call) {
  const matmul::Product p(call);
  return each_element(call, p.batches * p.m * p.n, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const int64_t column = i % p.n;
    const int64_t row = i / p.n % p.m;
    const int64_t batch = i / p.n / p.m;
    int64_t group = batch;
    while (p.ends != nullptr && group < p.groups - 1 && row >= p.ends[group]) ++group;
    float value = p.affine<Out>(dot<In>(p, p.b, batch, group, row, column), batch, row, column);
    if (p.saved[0] != nullptr) p.row_of<Out>(p.saved[0], batch, row)[column] = Out(value);
    if (p.is_gated()) {
      const float up = dot<In>(p, p.up, batch, group, row, column);
      if (p.saved[1] != nullptr) p.row_of<Out>(p.saved[1], batch, row)[column] = Out(up);
      value = silu_value(value) * up;
    } else if (p.activation != Activation::None) {
      value = gelu_value(value, p.activation == Activation::GeluTanh);
    }
    p.out_row<Out>(batch, row)[column] = Out(value);
  });
}

template <class Out>
struct Gemm {
  static KernelResult run(const KernelCall& call) {
    return call.inputs[0].dtype == DType::F8E4M3 ? naive_gemm<matmul::E4m3, Out>(call)
                                                 : naive_gemm<Out, Out>(call);
  }
};

FLBENCH_BASELINE("mm", Gemm, outputs[0]);
FLBENCH_BASELINE("addmm", Gemm, outputs[0]);
FLBENCH_BASELINE("bmm", Gemm, outputs[0]);
FLBENCH_BASELINE("linear", Gemm, outputs[0]);
FLBENCH_BASELINE("linear_act", Gemm, outputs[0]);
FLBENCH_BASELINE("linear_swiglu", Gemm, outputs[0]);
FLBENCH_BASELINE("linear_act_training", Gemm, outputs[0]);
FLBENCH_BASELINE("linear_swiglu_training", Gemm, outputs[0]);
FLBENCH_BASELINE("grouped_mm", Gemm, outputs[0]);
FLBENCH_BASELINE("scaled_mm", Gemm, outputs[0]);

}  // namespace
}  // namespace flbench::baseline
