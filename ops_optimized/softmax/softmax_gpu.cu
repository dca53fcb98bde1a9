// SPDX-License-Identifier: Apache-2.0
// Softmax on a GPU. The bound is memory bandwidth. The baseline reads each row three times, an
// element at a time; here it is read once, 16 bytes per access, and stays in registers. Each thread
// finds its maximum and its sum in one pass, rescaling the sum when the maximum moves, so even a
// row too wide for registers is read only twice.
#include <cfloat>

#include "ops_optimized/common/gpu/rows.cuh"

namespace flbench::softmax {
namespace {

template <class Math>
struct Forward {
  static constexpr int INPUTS = 1;
  static constexpr float PADDING = -INFINITY;

  template <class Row>
  __device__ void operator()(Row& row) const {
    float my_peak = -FLT_MAX;  // finite, so that a stretch of -inf gives 0 and not inf - inf
    float my_total = 0;
    row.each([&](const auto& in) {
      float peak = my_peak;
      for (const float x : in[0]) peak = fmaxf(peak, x);
      float total = 0;
      for (const float x : in[0]) total += Math::exp(x - peak);
      my_total = fmaf(my_total, Math::exp(my_peak - peak), total);
      my_peak = peak;
    });
    const float peak = row.reduce(my_peak, gpu::Max{});
    const float scale = 1 / row.reduce(my_total * Math::exp(my_peak - peak), gpu::Sum{});
    row.write([&](const auto& in, auto& out) {
      for (int e = 0; e < Row::N; ++e) out[e] = Math::exp(in[0][e] - peak) * scale;
    });
  }
};

template <class Math>
struct Backward {
  static constexpr int INPUTS = 2;  // dy, y
  static constexpr float PADDING = 0;

  template <class Row>
  __device__ void operator()(Row& row) const {
    float my_dot = 0;
    row.each([&](const auto& in) {
      for (int e = 0; e < Row::N; ++e) my_dot = fmaf(in[0][e], in[1][e], my_dot);
    });
    const float dot = row.reduce(my_dot, gpu::Sum{});
    row.write([&](const auto& in, auto& out) {
      for (int e = 0; e < Row::N; ++e) out[e] = (in[0][e] - dot) * in[1][e];
    });
  }
};

FLBENCH_KERNEL("softmax", FLBENCH_GPU_PLATFORM, "optimized", gpu::rows<Forward>);
FLBENCH_KERNEL("softmax_backward", FLBENCH_GPU_PLATFORM, "optimized", gpu::rows<Backward>);

}  // namespace
}  // namespace flbench::softmax
