// SPDX-License-Identifier: Apache-2.0
// The quantized GEMMs on a CPU. Against the baselines, each weight is dequantized once, into a
// panel that stays in cache, and a register-blocked GEMM multiplies all the rows by that.
#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/common/cpu/memory.h"
#include "ops_spec/quantized/fp8_operands.h"
#include "ops_spec/quantized/w4a16_operands.h"

namespace flbench::quantized {
namespace {

using cpu::Floats;

struct Sizes {
  int m, n, k;
};

/// out = x weight' + bias, where `weight(row, column)` and `bias(row)` give floats.
template <class T, class Weight, class Bias>
void multiply_by_panels(const float* x, Sizes s, Weight weight, Bias bias, T* out) {
  constexpr int DEPTH = 256;
  const double fmas = static_cast<double>(s.m + Floats::SIZE) * s.n * s.k;
  cpu::parallel_tasks(blocks_in(s.n, Floats::SIZE), fmas, [&] {
    return [&, panel = cpu::Buffer(DEPTH * Floats::SIZE),
            sums = cpu::Buffer(int64_t{s.m} * Floats::SIZE)](int64_t task) mutable {
      const auto first = static_cast<int>(task * Floats::SIZE);
      const int count = std::min<int>(Floats::SIZE, s.n - first);
      for (int begin = 0; begin < s.k; begin += DEPTH) {
        const int depth = std::min(DEPTH, s.k - begin);
        for (int i = 0; i < count; ++i) {
          for (int j = 0; j < depth; ++j)
            panel.data()[j * Floats::SIZE + i] = weight(first + i, begin + j);
        }
        cpu::gemm({x + begin, s.k, 1}, {&panel[0]}, s.m, depth, {&sums[0]}, begin > 0);
      }
      for (int64_t row = 0; row < s.m; ++row) {
        for (int i = 0; i < count; ++i)
          out[row * s.n + first + i] = T(sums.data()[row * Floats::SIZE + i] + bias(first + i));
      }
    };
  });
}

KernelResult blockwise_scaled_mm(const KernelCall& call) {
  return cpu::dispatch_float(call.outputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const BlockwiseGemm p(call);
    std::array<float, 256> values{};
    for (size_t code = 0; code < values.size(); ++code) values[code] = from_e4m3(code);
    std::vector<float> x(int64_t{p.m} * p.k);
    for (int64_t row = 0; row < p.m; ++row) {
      for (int j = 0; j < p.k; ++j)
        x[row * p.k + j] = values[p.a[row * p.k + j]] * p.a_scale(row, j / BLOCK);
    }
    T* out = static_cast<T*>(p.out);
    int64_t begin = 0;
    for (int group = 0; group < p.groups; ++group) {
      const int end = p.ends == nullptr ? p.m : p.ends[group];
      if (end == begin) continue;
      const auto weight = [&](int row, int column) {
        return values[p.weight_row(group, row)[column]] *
               p.scales_of_column(group, row)[column / BLOCK];
      };
      multiply_by_panels(
          &x[begin * p.k], {static_cast<int>(end - begin), p.n, p.k}, weight,
          [&](int row) { return p.bias_of<T>(group, row); }, out + begin * p.n);
      begin = end;
    }
    std::fill(out + begin * p.n, out + int64_t{p.m} * p.n, T(0));
    return ran("dequantized_panels_" FLBENCH_ISA);
  });
}

KernelResult linear_w4a16(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    const W4a16<typename decltype(tag)::Type> p(call);
    const std::vector<float> x(p.x, p.x + int64_t{p.m} * p.k);
    multiply_by_panels(
        x.data(), {p.m, p.n, p.k}, [&](int row, int column) { return p.weight(row, column); },
        [&](int row) { return p.bias == nullptr ? 0 : float(p.bias[row]); }, p.out);
    return ran("dequantized_panels_" FLBENCH_ISA);
  });
}

FLBENCH_CPU_KERNEL("blockwise_scaled_mm", blockwise_scaled_mm);
FLBENCH_CPU_KERNEL("linear_w4a16", linear_w4a16);

}  // namespace
}  // namespace flbench::quantized
