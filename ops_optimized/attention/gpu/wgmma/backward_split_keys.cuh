// SPDX-License-Identifier: Apache-2.0
// FlashAttention-3's backward, for heads of up to 192 and 128. The bound is the tensor cores, and
// the shared-memory bandwidth that feeds them.
//
// A block keeps 128 keys, and each consumer warpgroup accumulates dK and dV for 64 of them in
// registers. S is computed transposed, so that P and dS are A operands in registers too. dQ needs
// both warpgroups' dS, so it is computed one step late. Neither then waits for the other, and one
// has the tensor cores during the other's exponentials.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/backward_consumer.cuh"

namespace flbench::attention::backward {

template <class T, class S>
class SplitKeysConsumer;

/// Narrower heads are padded with zeros. `EDITS` is edits_scores().
template <int HEAD_DIM_, int V_HEAD_DIM_, bool EDITS_>
struct SplitKeys {
  static constexpr int HEAD_DIM = HEAD_DIM_, V_HEAD_DIM = V_HEAD_DIM_;
  static constexpr bool EDITS = EDITS_, RETURNS_DQ = false;
  static constexpr int KEYS = 2 * WARPGROUP_ROWS;
  static constexpr int QUERIES = HEAD_DIM == 64 ? 128 : 64;
  static constexpr int STAGES = HEAD_DIM > 128 || EDITS ? 2 : 3;
  /// A warpgroup's columns of dQ.
  static constexpr int DQ_COLUMNS = HEAD_DIM == 80 || HEAD_DIM == 96 ? 48 : 64;
  using Store = WarpStore<HEAD_DIM == 64 ? 1 : 2>;
  template <class T>
  using Consumer = SplitKeysConsumer<T, SplitKeys>;

  TmaTile<KEYS, HEAD_DIM, DQ_COLUMNS> k;
  TmaTile<KEYS, V_HEAD_DIM> v;
  struct {
    TmaTile<QUERIES, HEAD_DIM> q;
    TmaTile<QUERIES, V_HEAD_DIM> dout;
  } stages[STAGES];
  TmaTile<KEYS, QUERIES> dscores[2];
  typename Store::Storage store[WARPS];
  char bias[2][EDITS ? QUERIES / MASK_BLOCK * BOX64_BYTES : 8];
  Control<QUERIES, STAGES, EDITS> control;
};

#if FLBENCH_GPU_WGMMA

template <class T, class S>
class SplitKeysConsumer : ConsumerBase<T, S> {
  using Base = ConsumerBase<T, S>;
  using Base::COUNT, Base::NO_TILE, Base::params_, Base::pipes_;
  using typename Base::Pairs, typename Base::Scores;

 public:
  // The warpgroups halve dq by its rows if it has 128, and otherwise by its columns.
  __device__ SplitKeysConsumer(const Params<S>& params, int warp, S& shared, Pipelines<S>& pipes)
      : Base(params, shared, pipes, warp * WARP_ROWS, warp * WARP_ROWS % S::QUERIES),
        warpgroup_(warp / 4),
        store_(shared.store[warp]) {}

  __device__ void main_loop() {
    while (this->start_tile(true)) {
#pragma unroll
      for (float& value : dk_) value = 0;
#pragma unroll
      for (float& value : dv_) value = 0;
      int pending = NO_TILE;
      while (this->left_ > 0) {
        const int tile = this->dq_tile();
        main_loop_step(this->shared(), pending);
        pending = tile;
      }
      if (pending != NO_TILE) finish_dq(this->shared(), pending);
      this->write_keys(store_, dv_, true);
      this->write_keys(store_, dk_, false);
      pipes_.work.release(this->slot_);
    }
    store_.drain();
  }

 private:
  /// Registers then hold S or dP in fp32, and never both. Only this form takes a softcap.
  static constexpr bool SAVES_REGISTERS = S::HEAD_DIM > 64;
  /// dQ then takes a second GEMM.
  static constexpr bool IS_WIDE = S::HEAD_DIM > 128;
  /// Otherwise dS is made from dV's own operand. For f16 at 128, ptxas would then serialize the
  /// wgmmas.
  static constexpr bool HAS_WEIGHTS = S::EDITS || (std::is_same_v<T, __half> && S::HEAD_DIM == 128);

  __device__ int dq_column() const {
    return S::QUERIES > WARPGROUP_ROWS ? 0 : warpgroup_ * S::DQ_COLUMNS;
  }

  /// With the previous step's dS.
  template <int SIZE>
  __device__ void issue_dq(const S& shared, float (&acc)[SIZE], int column) {
    Base::issue_dq(acc, shared.dscores[buffer_ ^ 1], shared.k, column);
  }

  template <int SIZE>
  __device__ void reduce_dq(const float (&acc)[SIZE], int column, int tile) {
    if (tile < 0) return;
    store_.reduce_add(params_.workspace.at(tile, this->dq_row_, column), acc,
                      !IS_WIDE && params_.workspace.has_one_writer,
                      S::HEAD_DIM == 80 ? S::HEAD_DIM - column : 2 * SIZE);
  }

  /// Adds the columns past 128.
  __device__ void add_rest_of_dq(const S& shared, int tile) {
    float rest[16];
    issue_dq(shared, rest, 128 + warpgroup_ * 32);
    wgmma_wait(rest);
    reduce_dq(rest, 128 + warpgroup_ * 32, tile);
  }

  /// The signal also tells the other warpgroup that this one has finished with the previous dS.
  __device__ void publish_dscores(S& shared, const Pairs& dscores) {
    shared.dscores[buffer_].store_a_operand(this->key_, dscores);
    fence_proxy_async();
    named_barrier_arrive(1 + 2 * buffer_ + warpgroup_, 2 * WARPGROUP);
    buffer_ ^= 1;
  }

  __device__ void wait_for_dscores() const {
    named_barrier_sync(1 + 2 * (buffer_ ^ 1) + (warpgroup_ ^ 1), 2 * WARPGROUP);
  }

  /// Takes one tile of queries. It also computes the dQ of the `pending` tile, the one before.
  __device__ void main_loop_step(S& shared, int pending) {
    const auto& stage = shared.stages[pipes_.queries.stage()];
    const auto& statistics = shared.control.statistics[pipes_.queries.stage()];
    const auto at = this->position();
    Scores scores, dprobs;
    Pairs probs, weights, dscores;
    pipes_.queries.consumer_wait();
    this->issue_ss(scores, shared.k, stage.q);
    if constexpr (!SAVES_REGISTERS) this->issue_ss(dprobs, shared.v, stage.dout);
    wgmma_wait<SAVES_REGISTERS ? 0 : 1>(scores);
    if constexpr (SAVES_REGISTERS && S::EDITS) {
      this->to_probs_and_weights(scores, statistics, probs, weights);
      fence_operand(weights);
    } else {
      this->to_probs(scores, params_.p.scale, statistics);
      if constexpr (SAVES_REGISTERS) to_a_operand<T>(scores, probs);
      if constexpr (SAVES_REGISTERS && HAS_WEIGHTS) kept_to_a_operand<T>(scores, weights);
    }
    if constexpr (SAVES_REGISTERS) {
      fence_operand(probs);
      this->issue_ss(dprobs, shared.v, stage.dout);
      this->issue_rs(dv_, probs, stage.dout);
    } else {
      fence_operand(scores);
    }
    wgmma_wait<SAVES_REGISTERS ? 1 : 0>(dprobs);
    const auto weight = [&](int i) {
      return SAVES_REGISTERS ? value_of<T>(HAS_WEIGHTS ? weights : probs, i) : scores[i];
    };
    this->to_dscores(dprobs, weight, statistics, at, dscores);
    if constexpr (!SAVES_REGISTERS) {
      kept_to_a_operand<T>(scores, probs);
      fence_operand(probs);
    }
    if constexpr (IS_WIDE) wgmma_wait(dv_);

    // A work tile's first dQ comes from a stale dS, and is dropped.
    float dq[S::DQ_COLUMNS / 2];
    if (pending != NO_TILE) wait_for_dscores();
    issue_dq(shared, dq, dq_column());
    if constexpr (!SAVES_REGISTERS) this->issue_rs(dv_, probs, stage.dout);
    this->issue_rs(dk_, dscores, stage.q);
    wgmma_wait<SAVES_REGISTERS ? 1 : 2>(dq);
    if constexpr (!IS_WIDE) publish_dscores(shared, dscores);
    reduce_dq(dq, dq_column(), pending);
    if constexpr (IS_WIDE) add_rest_of_dq(shared, pending);
    wgmma_wait(dk_);
    fence_operand(dv_);
    // Each lane has read statistics, so each releases the stage for itself.
    pipes_.queries.thread_release_and_advance();
    if constexpr (IS_WIDE) publish_dscores(shared, dscores);
  }

  __device__ void finish_dq(const S& shared, int pending) {
    float dq[S::DQ_COLUMNS / 2];
    wait_for_dscores();
    if constexpr (IS_WIDE) add_rest_of_dq(shared, pending);
    issue_dq(shared, dq, dq_column());
    wgmma_wait(dq);
    pipes_.keys.release_and_advance();
    reduce_dq(dq, dq_column(), pending);
  }

  const int warpgroup_;
  typename S::Store store_;
  int buffer_ = 0;  ///< Where the next dS goes.
  float dk_[S::HEAD_DIM / 2], dv_[S::V_HEAD_DIM / 2];
};

#endif

}  // namespace flbench::attention::backward
