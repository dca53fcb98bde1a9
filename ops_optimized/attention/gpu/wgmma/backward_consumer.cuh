// SPDX-License-Identifier: Apache-2.0
// What the Hopper backward's two kinds of consumer share: the walk over a work tile's steps, and
// the arithmetic on its scores. Those are transposed, with a row for each key.
//
// A *weight* is a probability times the softcap's derivative. Its sign is set if dropout drops it.
#pragma once

#include "ops_optimized/attention/gpu/softmax.cuh"
#include "ops_optimized/attention/gpu/wgmma/backward_producer.cuh"

namespace flbench::attention::backward {

#if FLBENCH_GPU_WGMMA

/// to_a_operand(), with zeros for what dropout has dropped.
template <class T, int COUNT>
__device__ void kept_to_a_operand(const float (&values)[COUNT], uint32_t (&pairs)[COUNT / 2]) {
#pragma unroll
  for (int i = 0; i < COUNT / 2; ++i) {
    if constexpr (std::is_same_v<T, __half>) {
      asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;"
          : "=r"(pairs[i])
          : "f"(values[2 * i]), "f"(values[2 * i + 1]));
    } else {
      asm("cvt.rn.relu.bf16x2.f32 %0, %2, %1;"
          : "=r"(pairs[i])
          : "f"(values[2 * i]), "f"(values[2 * i + 1]));
    }
  }
}

template <class T, class S>
class ConsumerBase {
 protected:
  static constexpr int COUNT = S::QUERIES / 2;
  using Scores = float[COUNT];
  using Pairs = uint32_t[COUNT / 2];
  /// In place of a tile of dq: there is none, or this warp's rows of it are past the end.
  static constexpr int NO_TILE = -2, NO_ROWS = -1;

  /// The warp has the tile's keys from `key` on, and the rows of dq from `dq_row` on.
  __device__ ConsumerBase(const Params<S>& params, S& shared, Pipelines<S>& pipes, int key,
                          int dq_row)
      : params_(params),
        shared_(shared),
        pipes_(pipes),
        key_(key),
        dq_row_(dq_row),
        mask_(params.mask, shared.bias[key / WARPGROUP_ROWS],
              shared.control.bias_barriers[key / WARPGROUP_ROWS],
              FIRST_BIAS_BARRIER + key / WARPGROUP_ROWS) {}

  /// False at the end.
  __device__ bool start_tile(bool reads_mask) {
    const WorkTile& work = pipes_.work.front();
    if (warp_uniform(work.steps < 0)) return false;
    slot_ = pipes_.work.pop();
    left_ = warp_uniform(work.steps) * params_.members;
    const Band band = work.band.from(key_, 0);
    band_ = {warp_uniform(band.low), warp_uniform(band.high), warp_uniform(band.rows), UNLIMITED};
    first_tile_ = warp_uniform(work.query_tile);
    dq_rows_ = warp_uniform(work.queries) - dq_row_;
    step_ = member_ = 0;
    if (left_ == 0) return true;
    find_step(reads_mask);
    pipes_.keys.consumer_wait();
    return true;
  }

  /// Where a step is, from the work tile's first.
  struct Position {
    int query, member;
  };

  __device__ Position position() const {
    return {params_.step_sign() * step_ * S::QUERIES, member_};
  }

  __device__ int dq_tile() const {
    return params_.step_sign() * step_ * S::QUERIES < dq_rows_
               ? first_tile_ + member_ * params_.workspace.queries.slots_per_head +
                     params_.step_sign() * step_
               : NO_ROWS;
  }

  __device__ void advance(bool reads_mask) {
    if (++member_ == params_.members) {
      member_ = 0;
      ++step_;
    }
    if (--left_ > 0) find_step(reads_mask);
  }

  /// The same memory at every step, but the compiler cannot tell. It would otherwise hoist every
  /// wgmma descriptor out of the loop, and spill accumulators to hold them.
  __device__ S& shared() const { return (&shared_)[static_cast<unsigned>(left_) / (1U << 30)]; }

  /// Issues S' = K Q' or dP' = V dO', for the warpgroup's keys.
  template <class Resident, class Streamed>
  __device__ void issue_ss(Scores& acc, const Resident& resident, const Streamed& streamed) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < Resident::STEPS; ++step) {
      wgmma_ss<T, true, true>(acc, resident.k_major(step, key_ / WARPGROUP_ROWS * WARPGROUP_ROWS),
                              streamed.k_major(step), step > 0);
    }
    wgmma_commit();
  }

  /// Issues dV += P' dO or dK += dS' Q.
  template <int SIZE, class Streamed>
  __device__ static void issue_rs(float (&acc)[SIZE], const Pairs& a, const Streamed& streamed) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < S::QUERIES / 16; ++step)
      wgmma_rs<T, false>(acc, a + 4 * step, streamed.mn_major(step), true);
    wgmma_commit();
  }

  /// Issues dQ = dS K, for the warpgroup's rows and the columns from `column` on.
  template <int SIZE, class Dscores, class Keys>
  __device__ void issue_dq(float (&acc)[SIZE], const Dscores& dscores, const Keys& k, int column) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < S::KEYS / 16; ++step) {
      wgmma_ss<T, false, false>(acc,
                                dscores.mn_major(step, dq_row_ / WARPGROUP_ROWS * WARPGROUP_ROWS),
                                k.mn_major(step, column), step > 0);
    }
    wgmma_commit();
  }

  /// Turns the step's scores, times `unit`, into probabilities with dropout's signs, and advances.
  __device__ void to_probs(Scores& scores, float unit, const Statistics<S::QUERIES>& statistics) {
    const Position at = position();
    if constexpr (S::EDITS) {
      if (params_.mask.kind == MaskBlocks::BIAS) {
        mask_.add_bias(scores, unit);
        unit = 1;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) scores[i] -= of_column(statistics.row_max, i);
      } else {
        mask_.hide(scores);
      }
    }
    advance(true);
    band_.from(0, at.query).apply(scores);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      scores[i] = fast_exp2(fmaf(scores[i], unit * LOG2_E, of_column(statistics.shift, i)));
    if constexpr (S::EDITS) {
      if (params_.p.seed == nullptr) return;
      const DropoutCoord& first = pipes_.work[slot_].dropout;
      apply_dropout<true>(
          scores, params_.p.dropout,
          {first.seed, first.plane + at.member, first.query + at.query, first.key + key_},
          [](float prob) { return -prob; });
    }
  }

  /// The same, as rounded probabilities for dV and rounded weights. It takes a softcap too.
  __device__ void to_probs_and_weights(Scores& scores, const Statistics<S::QUERIES>& statistics,
                                       Pairs& probs, Pairs& weights) {
    const float softcap = params_.p.logits.softcap;
    Pairs cap_slopes;  // in f16, to save registers
    if (softcap > 0) {
      squash(scores, params_.p.scale, softcap);
#pragma unroll
      for (int i = 0; i < COUNT; i += 2) {
        const auto slope = [](float squashed) { return CAP_SCALE * fmaf(-squashed, squashed, 1); };
        cap_slopes[i / 2] = gpu::rounded_pair<__half>(slope(scores[i]), slope(scores[i + 1]));
      }
    }
    to_probs(scores, softcap > 0 ? softcap : params_.p.scale, statistics);
    kept_to_a_operand<T>(scores, probs);
    if (softcap > 0) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) scores[i] *= value_of<__half>(cap_slopes, i);
    }
    to_a_operand<T>(scores, weights);
  }

  /// Makes dS from dP and `weight(i)`, and writes it out as the bias's gradient if that is wanted.
  template <class Weight>
  __device__ void to_dscores(Scores& dprobs, Weight weight,
                             const Statistics<S::QUERIES>& statistics, Position at,
                             Pairs& dscores) {
    const Attention& p = params_.p;
    if (S::EDITS && p.seed != nullptr) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const float kept = weight(i) > 0 ? dprobs[i] : 0;
        dprobs[i] = fabsf(weight(i)) * fmaf(kept, p.dropout.gain, -of_column(statistics.delta, i));
      }
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        dprobs[i] = weight(i) * (dprobs[i] - of_column(statistics.delta, i));
    }
    if (S::EDITS && S::HEAD_DIM > 64 && p.logits.softcap > 0) {
#pragma unroll
      for (float& value : dprobs) value *= 1 / CAP_SCALE;
    }
    to_a_operand<T>(dprobs, dscores);
    if constexpr (S::EDITS) {
      if (p.dmask.data != nullptr) write_dmask(dscores, at);
    }
    fence_operand(dscores);
  }

  /// The epilogue of dK or dV: a store, or where blocks share the keys a reduction.
  template <class Store, int SIZE>
  __device__ void write_keys(Store& store, const float (&acc)[SIZE], bool is_dv) {
    const WorkTile& work = pipes_.work[slot_];
    if (band_.rows <= 0) return;
    if (params_.split.parts() > 1) {
      const int tile = work.key_tile + (is_dv ? params_.workspace.keys.count : 0);
      return reduce_add_directly(params_.workspace.at(tile, key_, 0), acc);
    }
    const float scale = is_dv ? params_.p.dropout.gain : params_.p.scale;
    store.template store<T>(is_dv ? params_.dv : params_.dk,
                            {work.keys.span, work.keys.head, work.keys.row + key_}, acc,
                            {scale, scale});
  }

  const Params<S>& params_;
  S& shared_;
  Pipelines<S>& pipes_;
  const int key_, dq_row_;
  int slot_;  ///< The work tile's, in the queue.
  int left_;  ///< Its steps that are still to come, for all its heads.

 private:
  static constexpr int FIRST_BIAS_BARRIER = 5;
  /// Under a softcap the weights are this much larger, or small ones would underflow in f16.
  static constexpr float CAP_SCALE = 0x1p14F;

  /// The value for the column of acc[i].
  __device__ static float of_column(const float* values, int i) {
    const float2 pair = reinterpret_cast<const float2*>(values)[i / 4 * 4 + threadIdx.x % 4];
    return i % 2 == 0 ? pair.x : pair.y;
  }

  /// Moves on to a step that the mask leaves, and fetches the mask for it.
  __device__ void find_step(bool reads_mask) {
    if constexpr (S::EDITS) {
      const EditedWorkTile& work = pipes_.work[slot_];
      step_ = warp_uniform(work.map.next(params_.mask, step_));
      if (!reads_mask) return;
      mask_.fetch({work.first.batch, work.first.head + member_, work.first.row + key_,
                   work.first.column + params_.step_sign() * step_ * S::QUERIES},
                  warp_uniform(work.map.reads_mask(params_.mask, step_)));
    }
  }

  __device__ void write_dmask(const Pairs& dscores, Position at) {
    using Fragment = Accumulator<S::QUERIES>;
    const Rows& dmask = params_.p.dmask;
    const MaskBlocks::Coord first = pipes_.work[slot_].first;
    const int query = first.column + at.query + Fragment::column(0);
    const int key = first.row + key_ + Fragment::row(0);
    uint16_t* target = dmask.at<uint16_t>(first.batch, first.head + at.member, query) + key;
#pragma unroll
    for (int i = 0; i < COUNT; i += 4, target += 8 * dmask.row_stride) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (query + 2 * i + e % 2 < dmask.rows && key + e / 2 * 8 < dmask.width)
          target[e % 2 * dmask.row_stride + e / 2 * 8] = dscores[(i + e) / 2] >> e % 2 * 16;
      }
    }
  }

  MaskReader<T, S::QUERIES, true> mask_;
  Band band_;
  int first_tile_, dq_rows_;
  int step_, member_;  ///< The former counts the steps that the mask hides too.
};

#endif

}  // namespace flbench::attention::backward
