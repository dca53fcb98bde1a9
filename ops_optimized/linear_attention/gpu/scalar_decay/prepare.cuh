// SPDX-License-Identifier: Apache-2.0
// Computes all that a chunk does to a state, before the state is known. A block is one warpgroup,
// with one chunk of one head. The bound is memory bandwidth, and several blocks on an SM hide the
// latency of each other's substitution.
#pragma once

#include "ops_optimized/linear_attention/gpu/scalar_decay/ut_transform.cuh"

namespace flbench::linear_attention::scalar_decay {

template <int WIDTH>
struct PrepareParams {
  CUtensorMap q, k;
  Recurrence p;
  Workspace<WIDTH> workspace;
};

template <class T, int WIDTH>
struct PrepareShared {
  TmaTile<CHUNK, WIDTH> k;
  union {
    TmaTile<CHUNK, WIDTH> q;
    SplitTile<CHUNK, CHUNK> scores;  ///< scale (D * Q K') B
  };
  UtTransform<T> transform;
  StepScalars scalars;
  float probe_scales[CHUNK];   ///< beta / |k|
  float writer_scales[CHUNK];  ///< z beta / |k|
  hopper::Mbarrier full;
};

/// One warp fills in the scalars that come from the gate and beta, two steps to a lane.
__device__ inline void load_gates(const Recurrence& p, Span steps, int head, StepScalars& scalars) {
  // The exponential of this is zero. A floor keeps the running sum's differences exact enough.
  constexpr float FLOOR = -128;
  constexpr float LOG2_E = 1.4426950408889634F;
  RawElement gates[2], betas[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (2 * lane() + i >= steps.count) continue;
    const int64_t at = p.gate_at(steps.first + 2 * lane() + i, head, 0);
    if (p.has(GATE)) gates[i] = RawElement::of(p.inputs[GATE], p.gate_dtype, at);
    betas[i] = RawElement::of(p.inputs[BETA], p.beta_dtype, at);
  }
  const auto activation = p.activation(head, 0);
  float logs[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int step = 2 * lane() + i;
    Activated gate{gates[i].as(p.gate_dtype), 1, 0};
    if (activation.is_fused && step < steps.count)
      gate = activation.fused<FastMath>(gate.log_decay);
    logs[i] = gate.log_decay * LOG2_E < FLOOR ? FLOOR : gate.log_decay * LOG2_E;
    scalars.beta[step] = betas[i].as(p.beta_dtype);
    scalars.slope[step] = gate.slope;
    scalars.by_rate[step] = gate.by_rate;
  }
  const float first = exclusive_scan(logs[0] + logs[1]) + logs[0];
  scalars.log2_decay[2 * lane()] = first;
  scalars.log2_decay[2 * lane() + 1] = first + logs[1];
}

/// A warp finds 1 / |x| for its rows, from the diagonal of their dot products.
template <class T, int WIDTH>
__device__ void inverse_norms(TmaTile<CHUNK, WIDTH>& tile, int row, float (&norms)[CHUNK]) {
  uint32_t pairs[WIDTH / 4];
  tile.load_a_operand(row, pairs);
  float dots[8] = {};
#pragma unroll
  for (int i = 0; i < WIDTH / 4; i += 4) {
    const auto& rows = reinterpret_cast<const uint32_t(&)[4]>(pairs[i]);
    gpu::mma::m16n8k16<T>(dots, rows, rows[0], rows[2]);
    gpu::mma::m16n8k16<T>(dots + 4, rows, rows[1], rows[3]);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (Square::row(i) == Square::column(i))
      norms[row + Square::row(i)] = rsqrtf(dots[i] + NORM_EPSILON);
  }
}

template <class T, int WIDTH>
class Prepare {
 public:
  __device__ Prepare(const PrepareParams<WIDTH>& params, PrepareShared<T, WIDTH>& shared)
      : params_(params),
        p_(params.p),
        shared_(shared),
        out_(params.workspace.prepared[blockIdx.x]),
        warp_(hopper::warp_uniform(static_cast<int>(threadIdx.x) / LANES)) {}

  __device__ void run(Span steps, int head) {
    load(steps, head);
    Square keys, queries;
    fence();
    dot_products<T>(keys, shared_.k, shared_.k);
    dot_products<T>(queries, shared_.q, shared_.k);
    hopper::wgmma_commit();
    hopper::wgmma_wait(keys.values);
    hopper::fence_operand(queries.values);
    write_scales();
    __syncthreads();

    decay_and_mask(keys, queries);
    shared_.scores.store_a_operand(row(), Split::of<T>(queries.values));
    hopper::fence_proxy_async();
    shared_.transform.set_rows(warp_, keys);
    __syncthreads();

    Square transform = shared_.transform.transposed_rows(warp_);
    write_attention(transform);
    write_writers(transform);
  }

 private:
  using Split = SplitOperand<CHUNK / 4>;

  __device__ int row() const { return warp_ * WARP_ROWS; }

  __device__ void load(Span steps, int head) {
    if (threadIdx.x == 0) {
      shared_.full.init(1);
      hopper::fence_proxy_async();
      shared_.full.arrive_expect_tx(2 * sizeof(shared_.k));
      shared_.k.load(params_.k, tile_of(steps, head / p_.group), shared_.full);
      shared_.q.load(params_.q, tile_of(steps, head / p_.group), shared_.full);
    }
    StepScalars& scalars = shared_.scalars;
    if (warp_ == 1) load_gates(p_, steps, head, scalars);
    if (!p_.normalizes && threadIdx.x < CHUNK)
      scalars.query_norm[threadIdx.x] = scalars.key_norm[threadIdx.x] = 1;
    __syncthreads();
    shared_.full.wait(0);
    if (!p_.normalizes) return;
    inverse_norms<T>(shared_.q, row(), scalars.query_norm);
    inverse_norms<T>(shared_.k, row(), scalars.key_norm);
    __syncthreads();
  }

  __device__ void write_scales() {
    const StepScalars& scalars = shared_.scalars;
    if (PreparedForBackward* all = params_.workspace.for_backward;
        all != nullptr && threadIdx.x < sizeof(StepScalars) / sizeof(uint4)) {
      reinterpret_cast<uint4*>(&all[blockIdx.x].scalars)[threadIdx.x] =
          reinterpret_cast<const uint4*>(&scalars)[threadIdx.x];
    }
    const int step = threadIdx.x;
    if (step >= CHUNK) return;
    const float from_start = exp2_of(scalars.log2_decay[step]);
    const float to_end = exp2_of(scalars.log2_decay[CHUNK - 1] - scalars.log2_decay[step]);
    out_.scales.query[step] = p_.scale * from_start * scalars.query_norm[step];
    out_.scales.probe[step] = -from_start * scalars.key_norm[step];
    if (step == CHUNK - 1) out_.scales.decay = from_start;
    shared_.probe_scales[step] = scalars.beta[step] * scalars.key_norm[step];
    shared_.writer_scales[step] = to_end * shared_.probe_scales[step];
  }

  /// Turns K K' into -L, and Q K' into the scores.
  __device__ void decay_and_mask(Square& keys, Square& queries) const {
    const StepScalars& scalars = shared_.scalars;
    float log2_decay[2], key_scale[2], query_scale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int step = row() + Square::row(2 * half);
      log2_decay[half] = scalars.log2_decay[step];
      key_scale[half] = -scalars.key_norm[step];
      query_scale[half] = p_.scale * scalars.query_norm[step];
    }
    const Distances distances(row());
    with_columns(scalars.log2_decay, [&](int i, float of_column) {
      const int half = half_of(i);
      const int distance = distances[i];
      const float weight =
          exp2_of(log2_decay[half] - of_column) * shared_.probe_scales[Square::column(i)];
      keys.values[i] = distance > 0 ? keys.values[i] * key_scale[half] * weight : 0;
      queries.values[i] = distance >= 0 ? queries.values[i] * query_scale[half] * weight : 0;
    });
  }

  __device__ void write_attention(const Square& transform) {
    Split split = Split::of<T>(transform.values);
    Square attention;
    fence(split.high, split.low);
    gemm_nt<T>(attention.values, split.low, shared_.scores.high, false);
    gemm_nt<T>(attention.values, split.high, shared_.scores.low);
    gemm_nt<T>(attention.values, split.high, shared_.scores.high);
    hopper::wgmma_commit();
    if (PreparedForBackward* all = params_.workspace.for_backward)
      all[blockIdx.x].transform.store_a_operand(row(), split);
    hopper::wgmma_wait(attention.values);
    SquareOperand rounded;
    to_a_operand<T>(attention.values, rounded);
    out_.attention.store_a_operand(row(), rounded);
  }

  __device__ void write_writers(Square& transform) {
    with_columns(shared_.writer_scales, [&](int i, float scale) { transform.values[i] *= scale; });
    Split split = Split::of<T>(transform.values);
#pragma unroll
    for (int channel = 0; channel < WIDTH; channel += BOX_COLUMNS) {
      const auto keys = [&](int step) { return shared_.k.mn_major(step, channel); };
      Square writers;
      fence(split.high, split.low);
      gemm_rs<T, false>(writers.values, split.low, keys, false);
      gemm_rs<T, false>(writers.values, split.high, keys);
      hopper::wgmma_commit();
      hopper::wgmma_wait(writers.values);
      SquareOperand rounded;
      to_a_operand<T>(writers.values, rounded);
      out_.writers.store_a_operand(row(), rounded, channel);
    }
  }

  const PrepareParams<WIDTH>& params_;
  const Recurrence& p_;
  PrepareShared<T, WIDTH>& shared_;
  Prepared<WIDTH>& out_;
  int warp_;
};

template <class T, int WIDTH>
__global__ void __launch_bounds__(WARPGROUP, 4)
    prepare_kernel(const __grid_constant__ PrepareParams<WIDTH> params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  const Span steps = params.p.packing.chunk_in(blockIdx.x / params.p.heads, CHUNK);
  if (steps.count == 0) return;
  Prepare<T, WIDTH>(params, *reinterpret_cast<PrepareShared<T, WIDTH>*>(memory))
      .run(steps, blockIdx.x % params.p.heads);
#endif
}

}  // namespace flbench::linear_attention::scalar_decay
