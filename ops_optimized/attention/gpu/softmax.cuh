// SPDX-License-Identifier: Apache-2.0
// The fast kernels' softcap and online softmax, on a warp's 16 rows of scores in an accumulator.
#pragma once

#include <cfloat>

#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/common/gpu/tile/accumulator.cuh"

namespace flbench::attention {

__device__ inline float fast_exp2(float exponent) {
  return gpu::Math<float>::exp2_in_range(exponent);
}

/// Makes each score tanh(score * scale / softcap). tanh.approx has too few bits for a logit.
template <int COUNT>
__device__ void squash(float (&scores)[COUNT], float scale, float softcap) {
  const float slope = 2 * LOG2_E * scale * gpu::Math<float>::reciprocal(softcap);
#pragma unroll
  for (float& score : scores)
    score = fmaf(gpu::Math<float>::reciprocal(fast_exp2(score * slope) + 1), -2, 1);
}

/// A row's maximum logit, and the sum of its exponentials from that.
struct alignas(8) RowTotal {
  __device__ static RowTotal of_sink(float sink) {
    return {fmaxf(sink, -FLT_MAX), sink > -INFINITY ? 1.0F : 0};
  }

  /// Takes in another part of the row. Returns what this part's output, and the other's, are to be
  /// multiplied by.
  __device__ float2 merge(RowTotal other) {
    const float both = fmaxf(row_max, other.row_max);
    const float2 factors = {gpu::Math<float>::exp(row_max - both),
                            gpu::Math<float>::exp(other.row_max - both)};
    *this = {both, sum * factors.x + other.sum * factors.y};
    return factors;
  }

  __device__ float reciprocal() const { return sum == 0 ? 0 : gpu::Math<float>::reciprocal(sum); }
  __device__ float lse() const { return fmaf(__log2f(sum), LN_2, row_max); }

  float row_max, sum;
};

/// An online softmax with conditional rescaling: a row's maximum may lag behind the true one. Until
/// a score exceeds it by RESCALE_THRESHOLD, there are no shuffles and nothing is rescaled.
///
/// It works in base 2, with one FMA for each score. A bias can be too large for that, so with
/// `has_bias` the scores are the logits themselves, and the maximum is subtracted first.
class LazyOnlineSoftmax {
 public:
  /// Turns scores into unnormalized probabilities. A logit is a score times `unit`. If it returns
  /// true, the output needs rescale().
  template <int COUNT>
  __device__ bool update(float (&scores)[COUNT], float unit, bool has_bias) {
    const float scale = has_bias ? LOG2_E : unit * LOG2_E;
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < COUNT; ++i) highest[i % 4] = fmaxf(highest[i % 4], scores[i]);
    const float own[] = {fmaxf(highest[0], highest[1]) * (has_bias ? 1 : scale),
                         fmaxf(highest[2], highest[3]) * (has_bias ? 1 : scale)};
    const bool rescales =
        __any_sync(~0U, fmaxf(own[0] - row_max_[0], own[1] - row_max_[1]) > RESCALE_THRESHOLD);
    if (rescales) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        float row_max = fmaxf(row_max_[h], own[h]);
        row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 1));
        row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, 2));
        correction_[h] = fast_exp2((row_max_[h] - row_max) * (has_bias ? LOG2_E : 1));
        row_sum_[h] *= correction_[h];
        row_max_[h] = row_max;
      }
    }
    float shift[] = {-row_max_[0], -row_max_[1]};
    if (has_bias) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) scores[i] += shift[gpu::tile::half_of(i)];
      shift[0] = shift[1] = 0;
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale, shift[gpu::tile::half_of(i)]));
      row_sum_[gpu::tile::half_of(i)] += scores[i];
    }
    return rescales;
  }

  template <int COUNT>
  __device__ void rescale(float (&acc)[COUNT]) const {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) acc[i] *= correction_[gpu::tile::half_of(i)];
  }

  /// Never true. It gives the caller a false dependency on the probabilities.
  __device__ bool is_negative() const { return row_sum_[0] + row_sum_[1] < 0; }

  __device__ RowTotal total(int half, bool has_bias) const {
    const float sum = row_sum_[half] + __shfl_xor_sync(~0U, row_sum_[half], 1);
    return {row_max_[half] * (has_bias ? 1 : LN_2), sum + __shfl_xor_sync(~0U, sum, 2)};
  }

 private:
  /// Probabilities stay under 2^8, or with a bias under e^8. f16 holds both.
  static constexpr float RESCALE_THRESHOLD = 8;

  float row_max_[2] = {-FLT_MAX, -FLT_MAX};  // finite, so that masked scores give 0 and not NaN
  float row_sum_[2] = {0, 0};                // over the thread's own columns
  float correction_[2] = {1, 1};
};

}  // namespace flbench::attention
