// SPDX-License-Identifier: Apache-2.0
// The Hopper backward for wide heads, where one warpgroup's registers cannot hold both dK and dV.
// The bound is L2, through which each step loads Q and dO and reduces dQ.
//
// A block keeps 64 keys, and its consumer warpgroups take different GEMMs. One computes S, P and
// dV, and the other dP, dS and dK. The weights go one way through shared memory, and dS comes back.
// Each computes part of dQ, and leaves it in place of the operand that it has just finished with.
// The producer reduces it from there, so that no consumer waits for L2.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/backward_consumer.cuh"

namespace flbench::attention::backward {

template <class T, class S>
class SplitRolesConsumer;

/// Narrower heads are padded with zeros.
template <int HEAD_DIM_, int V_HEAD_DIM_>
struct SplitRoles {
  static constexpr int HEAD_DIM = HEAD_DIM_, V_HEAD_DIM = V_HEAD_DIM_;
  static constexpr bool EDITS = true, RETURNS_DQ = true;
  static constexpr int KEYS = WARPGROUP_ROWS, QUERIES = 64, STAGES = 2;
  using Store = WarpStore<1>;
  template <class T>
  using Consumer = SplitRolesConsumer<T, SplitRoles>;

  /// The first warpgroup's columns of dQ, and the second's.
  static constexpr int FIRST_COLUMNS = HEAD_DIM - 128, SECOND_COLUMNS = 128;

  /// A warp's rows of dQ, in WarpStore::reduce_add()'s layout.
  template <int COLUMNS>
  using WarpRows = float4[COLUMNS / 8][LANES];

  struct Stage {
    /// Commits two groups: first that which frees Q.
    __device__ void reduce_dq(const Workspace<QUERIES, HEAD_DIM>& workspace, int tile,
                              int rows) const {
      const auto reduce = [&](const auto& part, int column) {
#pragma unroll 1
        for (int row = 0; row < min(rows, QUERIES); row += WARP_ROWS)
          bulk_reduce_add(part[row / WARP_ROWS], workspace.at(tile, row, column), sizeof(part[0]));
        tma_store_commit();
      };
      reduce(second_dq, FIRST_COLUMNS);
      reduce(first_dq, 0);
    }

    union {
      TmaTile<QUERIES, HEAD_DIM> q;
      WarpRows<SECOND_COLUMNS> second_dq[4];
    };
    union {
      TmaTile<QUERIES, V_HEAD_DIM> dout;
      WarpRows<FIRST_COLUMNS> first_dq[4];
    };
  };

  TmaTile<KEYS, HEAD_DIM> k;
  TmaTile<KEYS, V_HEAD_DIM> v;
  Stage stages[STAGES];
  TmaTile<KEYS, QUERIES> dscores;
  /// Until their epilogue, the first warpgroup's warps pass their weights through these.
  Store::Storage store[WARPS];
  char bias[1][BOX64_BYTES];
  Control<QUERIES, STAGES, EDITS> control;
  /// Every consumer arrives on the first, which also says that the last dS has been read. The
  /// second warpgroup arrives on the other.
  Mbarrier has_weights, has_dscores;
};

#if FLBENCH_GPU_WGMMA

template <class T, class S>
class SplitRolesConsumer : ConsumerBase<T, S> {
  using Base = ConsumerBase<T, S>;
  using Base::COUNT, Base::params_, Base::pipes_;
  using typename Base::Pairs, typename Base::Scores;

 public:
  __device__ SplitRolesConsumer(const Params<S>& params, int warp, S& shared, Pipelines<S>& pipes)
      : Base(params, shared, pipes, warp % 4 * WARP_ROWS, warp % 4 * WARP_ROWS),
        warpgroup_(warp / 4),
        store_(shared.store[warp]),
        weights_(reinterpret_cast<uint4*>(shared.store[warp % 4]) + lane()) {}

  __device__ void main_loop() {
    warpgroup_ == 0 ? value_loop() : key_loop();
    store_.drain();
  }

 private:
  static constexpr int FIRST_BARRIER = 1;

  __device__ void value_loop() {
    while (this->start_tile(true)) {
      float dv[S::V_HEAD_DIM / 2] = {};
      const bool has_steps = this->left_ > 0;
      while (this->left_ > 0) {
        S& shared = this->shared();
        auto& stage = shared.stages[pipes_.queries.stage()];
        Scores scores;
        Pairs probs, weights;
        pipes_.queries.consumer_wait();
        this->issue_ss(scores, shared.k, stage.q);
        wgmma_wait(scores);
        this->to_probs_and_weights(scores, shared.control.statistics[pipes_.queries.stage()], probs,
                                   weights);
        store_.drain();
#pragma unroll
        for (int i = 0; i < COUNT / 2; i += 4)
          weights_[i / 4 * LANES] = {weights[i], weights[i + 1], weights[i + 2], weights[i + 3]};
        this->shared_.has_weights.arrive();
        fence_operand(probs);
        this->issue_rs(dv, probs, stage.dout);
        return_dq(shared, stage.first_dq, 0, dv, probs);
      }
      if (has_steps) pipes_.keys.release_and_advance();
      this->write_keys(store_, dv, true);
      pipes_.work.release(this->slot_);
    }
  }

  __device__ void key_loop() {
    while (this->start_tile(false)) {
      float dk[S::HEAD_DIM / 2] = {};
      const bool has_steps = this->left_ > 0;
      while (this->left_ > 0) {
        S& shared = this->shared();
        auto& stage = shared.stages[pipes_.queries.stage()];
        const auto at = this->position();
        Scores dprobs;
        Pairs weights, dscores;
        pipes_.queries.consumer_wait();
        this->shared_.has_weights.arrive();
        this->issue_ss(dprobs, shared.v, stage.dout);
        this->advance(false);
        this->shared_.has_weights.wait(parity_);
#pragma unroll
        for (int i = 0; i < COUNT / 2; i += 4)
          reinterpret_cast<uint4&>(weights[i]) = weights_[i / 4 * LANES];
        wgmma_wait(dprobs);
        this->to_dscores(
            dprobs, [&](int i) { return value_of<T>(weights, i); },
            shared.control.statistics[pipes_.queries.stage()], at, dscores);
        shared.dscores.store_a_operand(this->key_, dscores);
        fence_proxy_async();
        this->shared_.has_dscores.arrive();
        this->issue_rs(dk, dscores, stage.q);
        return_dq(shared, stage.second_dq, S::FIRST_COLUMNS, dk, dscores);
      }
      if (has_steps) pipes_.keys.release_and_advance();
      this->write_keys(store_, dk, false);
      pipes_.work.release(this->slot_);
    }
  }

  /// Computes the warpgroup's part of dQ into `part`, and releases the stage. The GEMM of `acc` and
  /// `operand` is still reading that memory.
  template <int GROUPS, int SIZE>
  __device__ void return_dq(const S& shared, float4 (&part)[4][GROUPS][LANES], int column,
                            float (&acc)[SIZE], Pairs& operand) {
    constexpr int BOXES = GROUPS * 8 / BOX_COLUMNS;
    float dq[BOXES][BOX_COLUMNS / 2];
    this->shared_.has_dscores.wait(parity_);
    parity_ ^= 1;
    this->issue_dq(dq[0], shared.dscores, shared.k, column);
    wgmma_wait<1>(acc);
    fence_operand(operand);
    if constexpr (BOXES > 1) this->issue_dq(dq[1], shared.dscores, shared.k, column + BOX_COLUMNS);
    named_barrier_sync(FIRST_BARRIER + warpgroup_, WARPGROUP);
    const auto put = [&](int box) {
#pragma unroll
      for (int i = 0; i < BOX_COLUMNS / 8; ++i) {
        const float* four = dq[box] + 4 * i;
        part[this->key_ / WARP_ROWS][box * BOX_COLUMNS / 8 + i][lane()] = {four[0], four[1],
                                                                           four[2], four[3]};
      }
    };
    wgmma_wait<BOXES - 1>(dq[0]);
    put(0);
    if constexpr (BOXES > 1) {
      wgmma_wait(dq[1]);
      put(1);
    }
    fence_proxy_async();
    pipes_.queries.thread_release_and_advance();
  }

  const int warpgroup_;
  typename S::Store store_;
  uint4* const weights_;
  int parity_ = 0;
};

#endif

}  // namespace flbench::attention::backward
