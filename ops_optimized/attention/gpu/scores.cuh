// SPDX-License-Identifier: Apache-2.0
// What the Hopper kernels do to a warp's 16 rows of scores, which lie as wgmma leaves them.
#pragma once

#include <cfloat>

#include "ops_optimized/attention/gpu/boxes.cuh"
#include "ops_optimized/common/gpu/math.cuh"

namespace flbench::attention {

/// Which of the thread's two rows has sums[i].
__device__ constexpr int half_of(int i) {
  return i / 2 % 2;
}

/// Row r sees the columns from r + `low` to r + `high`, if it is under `rows` and they are under
/// `columns`.
struct Band {
  __device__ Band from(int row, int column) const {
    return {low + row - column, high + row - column, rows - row, columns - column};
  }

  /// Sets the other scores to -inf. Most tiles have none, and cost two comparisons.
  template <int COUNT>
  __device__ void hide(float (&scores)[COUNT]) const {
    const int row = threadIdx.x % LANES / 4;
    const int own = threadIdx.x % 4 * 2;
    if (low + WARP_ROWS > 1 || rows < WARP_ROWS) {
      const int least[] = {row < rows ? row + low - own : UNLIMITED,
                           row + 8 < rows ? row + 8 + low - own : UNLIMITED};
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        scores[i] = i / 4 * 8 + i % 2 < least[half_of(i)] ? -INFINITY : scores[i];
    }
    if (min(high + 1, columns) < 2 * COUNT) {
      const int most[] = {min(row + high, columns - 1) - own,
                          min(row + 8 + high, columns - 1) - own};
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        scores[i] = i / 4 * 8 + i % 2 > most[half_of(i)] ? -INFINITY : scores[i];
    }
  }

  int low, high, rows, columns;
};

/// Rounds values into the left factor of the next product.
template <class T, int COUNT>
__device__ void round_to_pairs(const float (&values)[COUNT], uint32_t (&pairs)[COUNT / 2]) {
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i)
    pairs[i] = gpu::rounded_pair<T>(values[2 * i], values[2 * i + 1]);
}

__device__ inline float power_of_two(float exponent) {
  return gpu::Math<float>::exp2_in_range(exponent);
}

/// A running softmax in base 2, whose peaks may lag behind the true ones. While no score is over
/// its row's by more than LEEWAY, no lanes confer and nothing is rescaled.
class LazySoftmax {
 public:
  /// Turns scores into weights. If it returns true, earlier sums need rescale().
  template <int COUNT>
  __device__ bool advance(float (&scores)[COUNT], float scale) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < COUNT; ++i) highest[i % 4] = fmaxf(highest[i % 4], scores[i]);
    const float own[] = {fmaxf(highest[0], highest[1]) * scale,
                         fmaxf(highest[2], highest[3]) * scale};
    const bool rises = agreed(fmaxf(own[0] - peak_[0], own[1] - peak_[1]) > LEEWAY);
    if (rises) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        float peak = fmaxf(peak_[h], own[h]);
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 1));
        peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, 2));
        factor_[h] = power_of_two(peak_[h] - peak);
        total_[h] *= factor_[h];
        peak_[h] = peak;
      }
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] = power_of_two(fmaf(scores[i], scale, -peak_[half_of(i)]));
      total_[half_of(i)] += scores[i];
    }
    return rises;
  }

  template <int COUNT>
  __device__ void rescale(float (&sums)[COUNT]) const {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sums[i] *= factor_[half_of(i)];
  }

  /// Never true.
  __device__ bool is_negative() const { return total_[0] + total_[1] < 0; }

  /// What a row's sums are to be multiplied by, and its natural log-sum-exp.
  __device__ void finish(int half, float& factor, float& lse) const {
    float total = total_[half] + __shfl_xor_sync(~0U, total_[half], 1);
    total += __shfl_xor_sync(~0U, total, 2);
    factor = total == 0 ? 0 : gpu::Math<float>::reciprocal(total);
    lse = (peak_[half] + __log2f(total)) * LN_2;
  }

 private:
  /// Weights stay under 2^8, which f16 holds.
  static constexpr float LEEWAY = 8;

  float peak_[2] = {-FLT_MAX, -FLT_MAX};  // finite, so that hidden scores give 0 and not NaN
  float total_[2] = {0, 0};               // the thread's share
  float factor_[2] = {1, 1};
};

}  // namespace flbench::attention
