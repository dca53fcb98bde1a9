// SPDX-License-Identifier: Apache-2.0
// The Hopper forward's main loop. Each consumer warpgroup has 64 queries, and keeps P in registers.
// It issues the next Q K' together with the last P V, so that its softmax overlaps the P V, even
// across tiles. The warpgroups also ping-pong: one runs its softmax while another has the tensor
// cores. A warpgroup with no queries, or none that see a step's keys, sits that step out.
#pragma once

#include "ops_optimized/attention/gpu/softmax.cuh"
#include "ops_optimized/attention/gpu/wgmma/forward_producer.cuh"

namespace flbench::attention::forward {

#if FLBENCH_GPU_WGMMA

template <class T, class S>
class Consumer {
 public:
  __device__ Consumer(const Params& params, int warp, S& shared, Pipelines<S>& pipes)
      : params_(params),
        warp_(warp),
        shared_(shared),
        pipes_(pipes),
        store_(shared.store[warp]),
        mask_(params.mask, shared.bias[warpgroup()], shared.bias_barriers[warpgroup()],
              FIRST_BIAS_BARRIER + warpgroup()) {}

  __device__ void main_loop() {
    bool has_taken_turn = false;
    while (!is_at_end()) {
      const bool has_rows = next_has_rows();
      start_tile(has_rows);
      if (has_rows) {
        has_taken_turn = run_tiles();
      } else {
        pipes_.work.release(slot_);
      }
      for (; idle_steps_ > 0; --idle_steps_, has_taken_turn = false) sit_out(has_taken_turn);
    }
    store_.drain();
  }

 private:
  using Scores = float[S::KEYS / 2];
  using Probs = uint32_t[S::KEYS / 4];
  using Output = float[S::V_HEAD_DIM / 2];
  static constexpr int FIRST_BIAS_BARRIER = 1 + S::CONSUMERS;

  __device__ int warpgroup() const { return warp_ / 4; }
  __device__ bool has_bias() const { return S::EDITS && params_.mask.kind == MaskBlocks::BIAS; }
  __device__ bool is_at_end() { return warp_uniform(pipes_.work.front().steps == 0); }
  __device__ bool next_has_rows() {
    return warp_uniform(pipes_.work.front().rows > warpgroup() * WARPGROUP_ROWS);
  }

  // Each warpgroup takes one turn for each step.
  __device__ void ping_pong_wait() const { named_barrier_sync(1 + warpgroup(), 2 * WARPGROUP); }
  __device__ void ping_pong_signal() const {
    named_barrier_arrive(warpgroup() == S::CONSUMERS - 1 ? 1 : 2 + warpgroup(), 2 * WARPGROUP);
  }

  /// Takes the started tile and those that follow it, until there is a step
  /// to sit out. Returns whether the last P V took that step's turn.
  __device__ bool run_tiles() {
    // As members, these would have more uses than the compiler promotes to registers.
    Scores scores = {};
    Probs probs;
    issue_qk(scores);
    ping_pong_signal();
    softmax_step<0>(scores);
    to_a_operand<T>(scores, probs);
    Output out = {};
    for (;;) {
      bool accumulate = false;
      for (; steps_ > 0; accumulate = true) {
        issue_qk(scores);
        issue_pv(out, probs, accumulate);
        ping_pong_signal();
        const bool needs_rescale = softmax_step<1>(scores);
        wait_pv(out, probs);
        if (needs_rescale) softmax_.rescale(out);
        to_a_operand<T>(scores, probs);
      }
      const LazyOnlineSoftmax finished = softmax_;
      const int finished_slot = slot_;
      const bool has_more = idle_steps_ > 0 || !is_at_end();
      if (idle_steps_ > 0 || !has_more || !next_has_rows()) {
        if (has_more) ping_pong_wait();
        issue_pv(out, probs, accumulate);
        if (has_more) ping_pong_signal();
        wait_pv(out, probs);
        epilogue(out, finished, finished_slot);
        return has_more;
      }
      start_tile(true);
      issue_qk(scores);
      issue_pv(out, probs, accumulate);
      ping_pong_signal();
      softmax_step<1>(scores);
      wait_pv(out, probs);
      to_a_operand<T>(scores, probs);
      epilogue(out, finished, finished_slot);
      __syncwarp();  // so that the loop's counters can stay in uniform registers
    }
  }

  __device__ void sit_out(bool has_taken_turn) {
    pipes_.k.consumer_wait();
    pipes_.k.release_and_advance();
    if (!has_taken_turn) {
      ping_pong_wait();
      ping_pong_signal();
    }
    pipes_.v.consumer_wait();
    pipes_.v.release_and_advance();
  }

  __device__ void start_tile(bool has_rows) {
    slot_ = pipes_.work.pop();
    const WorkTile& work = pipes_.work[slot_];
    const int all_steps = warp_uniform(work.steps);
    band_ = Band{warp_uniform(work.band.low), warp_uniform(work.band.high), UNLIMITED,
                 warp_uniform(work.band.columns)};
    const int seen = tiles_in(band_.high + (warpgroup() + 1) * WARPGROUP_ROWS, S::KEYS);
    const bool skips_steps = S::EDITS && params_.mask.classes != nullptr;
    steps_ = !has_rows ? 0 : skips_steps ? all_steps : clamped(seen, 1, all_steps);
    idle_steps_ = all_steps - steps_;
    band_ = band_.from(warp_ * WARP_ROWS, 0);
    softmax_ = {};
    if constexpr (S::EDITS) {
      step_ = 0;
      if (has_rows) find_step();
    }
    pipes_.q.consumer_wait();
    if constexpr (S::Q_IN_REGISTERS) {
      shared_.q[pipes_.q.stage()][warpgroup()].load_a_operand(warp_ % 4 * WARP_ROWS, queries_);
      __syncwarp();
    }
    if (S::Q_IN_REGISTERS || !has_rows) pipes_.q.release_and_advance();
  }

  /// Moves on to a step that the mask leaves, and fetches the mask for it.
  __device__ void find_step() {
    const EditedWorkTile& work = pipes_.work[slot_];
    step_ = warp_uniform(work.map.next(params_.mask, step_));
    mask_.fetch({work.first.batch, work.first.head, work.first.row + warpgroup() * WARPGROUP_ROWS,
                 work.first.column + step_ * S::KEYS},
                warp_uniform(work.map.reads_mask(params_.mask, step_)));
  }

  __device__ void issue_qk(Scores& scores) {
    const auto& q = shared_.q[pipes_.q.stage()][warpgroup()];
    const auto& k = shared_.k[pipes_.k.stage()];
    pipes_.k.consumer_wait();
    ping_pong_wait();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < k.STEPS; ++step) {
      if constexpr (S::Q_IN_REGISTERS) {
        wgmma_rs<T, true>(scores, queries_ + 4 * step, k.k_major(step), step > 0);
      } else {
        wgmma_ss<T, true, true>(scores, q.k_major(step), k.k_major(step), step > 0);
      }
    }
    wgmma_commit();
  }

  __device__ void issue_pv(Output& out, const Probs& probs, bool accumulate) {
    const auto& v = shared_.v[pipes_.v.stage()];
    pipes_.v.consumer_wait();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < S::KEYS / 16; ++step)
      wgmma_rs<T, false>(out, probs + 4 * step, v.mn_major(step), accumulate || step > 0);
    wgmma_commit();
  }

  template <int PENDING>
  __device__ bool softmax_step(Scores& scores) {
    wgmma_wait<PENDING>(scores);
    pipes_.k.release_and_advance();
    if (--steps_ == 0 && !S::Q_IN_REGISTERS) pipes_.q.release_and_advance();
    bool needs_rescale;
    if constexpr (S::EDITS) {
      needs_rescale = edited_softmax(scores);
    } else {
      band_.apply(scores);
      band_ = band_.from(0, S::KEYS);
      needs_rescale = softmax_.update(scores, params_.p.scale, false);
    }
    // This wait has completed already. Since it seems to depend on the probabilities, ptxas cannot
    // move the wait for P V ahead of their exponentials.
    if (PENDING > 0)
      shared_.v_barriers[pipes_.v.stage()].full.wait(pipes_.v.parity() ^ softmax_.is_negative());
    return needs_rescale;
  }

  __device__ bool edited_softmax(Scores& scores) {
    const Attention& p = params_.p;
    const float softcap = S::HEAD_DIM > 64 ? p.logits.softcap : 0;
    if (softcap > 0) squash(scores, p.scale, softcap);
    const float unit = softcap > 0 ? softcap : p.scale;
    has_bias() ? mask_.add_bias(scores, unit) : mask_.hide(scores);
    const int column = step_++ * S::KEYS;
    if (steps_ > 0) find_step();
    band_.from(0, column).apply(scores);
    const bool needs_rescale = softmax_.update(scores, unit, has_bias());
    if (p.seed != nullptr) {
      DropoutCoord at = pipes_.work[slot_].dropout;
      at.query += warp_ * WARP_ROWS;
      at.key += column;
      apply_dropout<false>(scores, p.dropout, at, [](float /*prob*/) { return 0.0F; });
    }
    return needs_rescale;
  }

  __device__ void wait_pv(Output& out, Probs& probs) {
    wgmma_wait(out);
    fence_operand(probs);
    pipes_.v.release_and_advance();
  }

  __device__ void epilogue(const Output& out, const LazyOnlineSoftmax& softmax, int slot) {
    WorkTile work = pipes_.work[slot];
    pipes_.work.release(slot);
    const int first = warp_ * WARP_ROWS;
    if (warp_uniform(first >= work.rows)) return;
    float scales[2], lses[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      RowTotal total = softmax.total(h, has_bias());
      scales[h] = S::EDITS ? params_.p.dropout.gain : 1;
      if (params_.p.logits.sinks != nullptr)
        scales[h] *= total.merge(RowTotal::of_sink(work.sink)).x;
      scales[h] *= total.reciprocal();
      lses[h] = total.lse();
    }
    work.queries.row += first;
    store_.template store<T>(params_.out, work.queries, out, scales);
    // Last, or the store's fences would wait for it.
    const int row = first + lane() / 4 + lane() % 2 * 8;
    if (lane() % 4 < 2 && row < work.rows) work.lse[row] = lane() % 2 == 0 ? lses[0] : lses[1];
  }

  const Params& params_;
  const int warp_;
  S& shared_;
  Pipelines<S>& pipes_;
  typename S::Store store_;
  MaskReader<T, S::KEYS, false> mask_;
  int slot_;  ///< The work tile's, in the queue.
  Band band_;
  int steps_;       ///< The key tiles whose scores are still to come.
  int idle_steps_;  ///< Those after them, which other warpgroups need.
  int step_;        ///< The next of the former, counting those that the mask hides.
  LazyOnlineSoftmax softmax_;
  uint32_t queries_[S::Q_IN_REGISTERS ? S::HEAD_DIM / 4 : 1];
};

#endif

}  // namespace flbench::attention::forward
