// SPDX-License-Identifier: Apache-2.0
// The gradients of a chunk's log decays and beta. A log decay's gradient is the sum of the loss's
// terms that pass through it, from a step that writes before it to one that reads from it on. No
// term is added and taken away again, so a strong decay's gradient is right in proportion to its
// own small size.
#pragma once

#include "ops_optimized/linear_attention/gpu/scalar_decay/chunk.cuh"

namespace flbench::linear_attention::scalar_decay {

/// The queries and the keys both read the state, and a warpgroup takes each.
constexpr int READERS = 2;
constexpr int CONSUMER_WARPS = 4 * READERS;

/// The sum over the four lanes that share an accumulator's row.
__device__ inline float row_sum(float own) {
  own += shuffle_xor(own, 1);
  return own + shuffle_xor(own, 2);
}

__device__ inline float warp_sum(float own) {
#pragma unroll
  for (int bits = 1; bits < LANES; bits *= 2) own += shuffle_xor(own, bits);
  return own;
}

/// Sums each column over a warp's rows. At each exchange a lane keeps half of its columns.
__device__ inline void store_column_sums(const Square& rows, float (&target)[CHUNK]) {
  float sums[Square::COUNT / 2];
#pragma unroll
  for (int i = 0; i < Square::COUNT / 2; ++i)
    sums[i] = rows.values[i / 2 * 4 + i % 2] + rows.values[i / 2 * 4 + i % 2 + 2];
#pragma unroll
  for (int kept = 8; kept >= 2; kept /= 2) {
    const bool is_upper = (lane() & 2 * kept) != 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i >= kept) break;
      const float other = shuffle_xor(is_upper ? sums[i] : sums[i + kept], 2 * kept);
      sums[i] = (is_upper ? sums[i + kept] : sums[i]) + other;
    }
  }
  reinterpret_cast<float2*>(target)[lane()] = {sums[0], sums[1]};
}

/// The warps' partial sums, in shared memory. A barrier must come before finish().
struct alignas(16) GateSums {
  __device__ void set_state_dot(int warp, float part) {
    const float sum = warp_sum(part);
    if (lane() == 0) state_dot[warp] = sum;
  }

  /// `terms` has the loss's term for each reader and writer. `reads` has those of the thread's two
  /// readers with the chunk's first state.
  __device__ void set_gate_terms(int warp, Square& terms, const float (&reads)[2]) {
    const int place = lane() % 4;
    const Distances distances(warp % 4 * WARP_ROWS);
    float earlier[] = {reads[0], reads[1]};
#pragma unroll
    for (int i = 0; i < Square::COUNT; i += 2) {
      // An exclusive scan along the row, eight columns at a time.
      const float pair = terms.values[i] + terms.values[i + 1];
      const float neighbour = shuffle_xor(pair, 1);
      const float other_four = shuffle_xor(pair + neighbour, 2);
      const float before =
          earlier[half_of(i)] + (place % 2 == 1 ? neighbour : 0) + (place >= 2 ? other_four : 0);
      earlier[half_of(i)] += pair + neighbour + other_four;
      const int distance = distances[i];
      terms.values[i + 1] = distance >= 1 ? before + terms.values[i] : 0;
      terms.values[i] = distance >= 0 ? before : 0;
    }
    store_column_sums(terms, by_gate[warp]);
  }

  /// One warp writes the gradients, two steps to a lane, and the parameters' `partials` if any.
  __device__ void finish(const Recurrence& p, const StepScalars& scalars, Span steps, int head,
                         float* partials) const {
    float dgate[2] = {}, dbeta[2], written[2];
    float through = 0;
#pragma unroll
    for (int warp = 0; warp < CONSUMER_WARPS; ++warp) through += state_dot[warp];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int step = 2 * lane() + i;
      const float beta = scalars.beta[step];
      dbeta[i] = writes[0][step] + writes[1][step];
      written[i] = beta * dbeta[i];
#pragma unroll
      for (int warp = 0; warp < CONSUMER_WARPS; ++warp) {
        dbeta[i] += by_beta[warp][step];
        dgate[i] += by_gate[warp][step];
      }
      // Under similar keys that sum cancels. The quotient does not, but it needs a beta.
      if (fabsf(beta) >= 0x1p-4F) dbeta[i] = __fdividef(own[step], beta);
    }
    const float before =
        through * exp2_of(scalars.log2_decay[CHUNK - 1]) + exclusive_scan(written[0] + written[1]);
    dgate[0] += before;
    dgate[1] += before + written[0];

    float drate = 0, dbias = 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int step = 2 * lane() + i;
      if (step >= steps.count) continue;
      const int64_t at = p.gate_at(steps.first + step, head, 0);
      drate += dgate[i] * scalars.by_rate[step];
      dbias += dgate[i] *= scalars.slope[step];
      Any::write(p.outputs[BETA], p.beta_dtype, at, dbeta[i]);
      if (p.has(GATE)) Any::write(p.outputs[GATE], p.gate_dtype, at, dgate[i]);
    }
    if (partials == nullptr) return;
    const float2 sums = {warp_sum(drate), warp_sum(dbias)};
    if (lane() == 0) *reinterpret_cast<float2*>(partials) = sums;
  }

  float by_gate[CONSUMER_WARPS][CHUNK], by_beta[CONSUMER_WARPS][CHUNK];
  float writes[READERS][CHUNK];  ///< Each step's term with the chunk's last state, without beta.
  float own[CHUNK];              ///< The diagonal of dv U', which is beta times its gradient.
  float state_dot[CONSUMER_WARPS];
};

}  // namespace flbench::linear_attention::scalar_decay
