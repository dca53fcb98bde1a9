// SPDX-License-Identifier: Apache-2.0
// The Hopper kernels' online softmax, on a warp's 16 rows of scores in wgmma's accumulator layout.
#pragma once

#include <cfloat>

#include "ops_optimized/attention/gpu/mask.cuh"
#include "ops_optimized/common/gpu/math.cuh"

namespace flbench::attention {

/// Rounds an accumulator into the A operand of the next GEMM, in registers.
template <class T, int COUNT>
__device__ void to_a_operand(const float (&values)[COUNT], uint32_t (&pairs)[COUNT / 2]) {
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i)
    pairs[i] = gpu::rounded_pair<T>(values[2 * i], values[2 * i + 1]);
}

__device__ inline float fast_exp2(float exponent) {
  return gpu::Math<float>::exp2_in_range(exponent);
}

/// An online softmax in base 2 with conditional rescaling: a row's maximum may lag behind the true
/// one. Until a score exceeds it by RESCALE_THRESHOLD, there are no shuffles and nothing is
/// rescaled.
class LazyOnlineSoftmax {
 public:
  /// Turns scores into unnormalized probabilities. If it returns true, the output needs rescale().
  template <int COUNT>
  __device__ bool update(float (&scores)[COUNT], float scale) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < COUNT; ++i) highest[i % 4] = fmaxf(highest[i % 4], scores[i]);
    const float own[] = {fmaxf(highest[0], highest[1]) * scale,
                         fmaxf(highest[2], highest[3]) * scale};
    const bool rescales =
        warp_uniform(fmaxf(own[0] - row_max_[0], own[1] - row_max_[1]) > RESCALE_THRESHOLD);
    if (rescales) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        float row_max = fmaxf(row_max_[h], own[h]);
        row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 1));
        row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 2));
        correction_[h] = fast_exp2(row_max_[h] - row_max);
        row_sum_[h] *= correction_[h];
        row_max_[h] = row_max;
      }
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale, -row_max_[half_of(i)]));
      row_sum_[half_of(i)] += scores[i];
    }
    return rescales;
  }

  template <int COUNT>
  __device__ void rescale(float (&acc)[COUNT]) const {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) acc[i] *= correction_[half_of(i)];
  }

  /// Never true. It gives the caller a false dependency on the probabilities.
  __device__ bool is_negative() const { return row_sum_[0] + row_sum_[1] < 0; }

  /// Gives the factor that normalizes a row of the output, and the row's natural log-sum-exp.
  __device__ void finalize(int half, float& factor, float& lse) const {
    float row_sum = row_sum_[half] + __shfl_xor_sync(~0U, row_sum_[half], 1);
    row_sum += __shfl_xor_sync(~0U, row_sum, 2);
    factor = row_sum == 0 ? 0 : gpu::Math<float>::reciprocal(row_sum);
    lse = (row_max_[half] + __log2f(row_sum)) * LN_2;
  }

 private:
  /// Probabilities stay under 2^8, which f16 holds.
  static constexpr float RESCALE_THRESHOLD = 8;

  float row_max_[2] = {-FLT_MAX, -FLT_MAX};  // finite, so that masked scores give 0 and not NaN
  float row_sum_[2] = {0, 0};                // over the thread's own columns
  float correction_[2] = {1, 1};
};

}  // namespace flbench::attention
