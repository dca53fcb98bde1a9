// SPDX-License-Identifier: Apache-2.0
// The inter-chunk scan, which carries a state through a segment's chunks, or its gradient back. A
// producer warp fills a ring of stages by TMA, and each consumer warpgroup has one slab of a head.
//
// Everything is transposed, with value channels for rows. The state is then the A operand of each
// GEMM that reads it and the accumulator of each that writes it, so it never leaves the registers.
#pragma once

#include "ops_optimized/linear_attention/gpu/scalar_decay/combine.cuh"

namespace flbench::linear_attention::scalar_decay {

constexpr int MAX_SCAN_WARPGROUPS = 2;
constexpr int SCAN_STAGES = 3;

enum class Scan {
  Output,    ///< Writes the output and the final state.
  States,    ///< Saves the states and v_new.
  Local,     ///< Finds each segment's affine map: see segments.cuh.
  Backward,  ///< Saves the states' gradients, and writes dv and the initial state's gradient.
  LocalBackward,
};

__host__ __device__ constexpr bool is_backward(Scan scan) {
  return scan == Scan::Backward || scan == Scan::LocalBackward;
}

template <int WIDTH>
struct ScanParams {
  CUtensorMap q, k;
  CUtensorMap rows;  ///< v, or in the backward, dout.
  Recurrence p;
  Workspace<WIDTH> workspace;
  Segments segments;
  int slabs;  ///< Those past the workspace's are columns of the identity.
};

template <int WIDTH>
struct ScanShared {
  struct Stage {
    TmaTile<CHUNK, WIDTH> k;
    union {
      TmaTile<CHUNK, WIDTH> q;
      SplitTile<CHUNK, CHUNK> transform;
    };
    TmaTile<CHUNK, SLAB> rows[MAX_SCAN_WARPGROUPS];
    CoreTile<CHUNK, WIDTH> writers;
    CoreTile<CHUNK, CHUNK> attention;
  };

  Stage stages[SCAN_STAGES];
  ScanScales scales[SCAN_STAGES];
  hopper::Pipeline::Barriers barriers[SCAN_STAGES];
};

/// A block's part of a scan: some slabs of one head, in one segment.
template <Scan SCAN>
struct ScanBlock {
  template <int WIDTH>
  __device__ explicit ScanBlock(const ScanParams<WIDTH>& params) {
    const Recurrence& p = params.p;
    const int warpgroups = blockDim.x / WARPGROUP - 1;
    const int parts = (params.slabs + warpgroups - 1) / warpgroups;
    first_slab = blockIdx.x % parts * warpgroups;
    slabs = min(warpgroups, params.slabs - first_slab);
    head = blockIdx.x / parts % p.heads;
    segment = blockIdx.x / parts / p.heads;
    sequence = segment / params.segments.count;
    const Span whole = p.packing[sequence];
    const int own = segment % params.segments.count;
    steps = params.segments.steps_of(whole, own);
    chunks = hopper::warp_uniform((steps.count + CHUNK - 1) / CHUNK);
    first_slot = p.packing.first_slot(sequence, CHUNK) + params.segments.first_chunk(whole, own);
    is_last = own == (is_backward(SCAN) ? 0 : params.segments.count - 1);
  }

  /// The chunk that the scan takes in this iteration.
  __device__ int chunk(int iteration) const {
    return is_backward(SCAN) ? chunks - 1 - iteration : iteration;
  }

  int first_slab, slabs, head, sequence, chunks;
  int segment;  ///< Its index among the segments of all sequences.
  Span steps;
  int64_t first_slot;
  bool is_last;
};

template <Scan SCAN, int WIDTH>
__device__ void scan_producer(const ScanParams<WIDTH>& params, const ScanBlock<SCAN>& block,
                              ScanShared<WIDTH>& shared, hopper::Pipeline& pipeline) {
  using Stage = typename ScanShared<WIDTH>::Stage;
  constexpr bool HAS_QUERIES = SCAN == Scan::Output || is_backward(SCAN);
  const Workspace<WIDTH>& workspace = params.workspace;
  const int slabs = max(0, min(block.slabs, workspace.slabs - block.first_slab));
  const int bytes = sizeof(Stage::k) + sizeof(Stage::writers) + sizeof(ScanScales) +
                    slabs * sizeof(Stage::rows[0]) +
                    (HAS_QUERIES ? sizeof(Stage::q) + sizeof(Stage::attention) : 0) +
                    (SCAN == Scan::States ? sizeof(Stage::transform) : 0);
  const int key_head = block.head / params.p.group;
#pragma unroll 1
  for (int iteration = 0; iteration < block.chunks; ++iteration) {
    const int row = block.chunk(iteration) * CHUNK;
    const int64_t index = (block.first_slot + block.chunk(iteration)) * params.p.heads + block.head;
    hopper::produce(pipeline, bytes, [&](int n, hopper::Mbarrier& full) {
      Stage& stage = shared.stages[n];
      const Prepared<WIDTH>& prepared = workspace.prepared[index];
      const TileCoord at = tile_of(block.steps, key_head, row);
      stage.k.load(params.k, at, full);
      fetch(stage.writers, prepared.writers, full);
      fetch(shared.scales[n], prepared.scales, full);
      if constexpr (HAS_QUERIES) {
        stage.q.load(params.q, at, full);
        fetch(stage.attention, prepared.attention, full);
      }
      if constexpr (SCAN == Scan::States)
        fetch(stage.transform, workspace.for_backward[index].transform, full);
      for (int slab = 0; slab < slabs; ++slab) {
        hopper::tma_load(&stage.rows[slab], params.rows, at.span,
                         {(block.first_slab + slab) * SLAB, row, block.head}, full);
      }
    });
  }
}

template <class T, int WIDTH, Scan SCAN>
class ScanConsumer {
 public:
  __device__ ScanConsumer(const ScanParams<WIDTH>& params, const ScanBlock<SCAN>& block, int warp)
      : params_(params),
        p_(params.p),
        block_(block),
        warpgroup_(warp / 4),
        slab_(block.first_slab + warpgroup_),
        row_(warp % 4 * WARP_ROWS) {}

  __device__ void main_loop(ScanShared<WIDTH>& shared, hopper::Pipeline& pipeline) {
    load_state();
#pragma unroll 1
    for (int iteration = 0; iteration < block_.chunks; ++iteration) {
      chunk_ = block_.chunk(iteration);
      pipeline.consumer_wait();
      Stage& stage = shared.stages[pipeline.stage()];
      const ScanScales& scales = shared.scales[pipeline.stage()];
      if constexpr (is_backward(SCAN)) {
        backward(stage, scales);
      } else {
        forward(stage, scales);
      }
      pipeline.thread_release_and_advance();
    }
    store_state();
  }

 private:
  using Stage = typename ScanShared<WIDTH>::Stage;
  using State = Accumulator<WIDTH>;
  static constexpr bool IS_LOCAL = SCAN == Scan::Local || SCAN == Scan::LocalBackward;

  __device__ void forward(Stage& stage, const ScanScales& scales) {
    uint32_t state[WIDTH / 4];
    round_and_decay(state, scales);
    Square probed, out;
    fence(state);
    gemm_nt<T>(probed.values, state, stage.k, false);
    hopper::wgmma_commit();
    if constexpr (SCAN == Scan::Output) {
      gemm_nt<T>(out.values, state, stage.q, false);
      hopper::wgmma_commit();
    }
    if constexpr (SCAN == Scan::States) saved().state.store_a_operand(row_, state);
    SquareOperand residual = {};
    if (SCAN != Scan::Local || !is_identity()) load_rows(stage, residual);
    hopper::wgmma_wait<SCAN == Scan::Output>(probed.values);
    with_columns(scales.probe, [&](int i, float scale) {
      probed.values[i] = fmaf(probed.values[i], scale, value_of<T>(residual, i));
    });
    to_a_operand<T>(probed.values, residual);

    if constexpr (SCAN == Scan::Output) {
      hopper::wgmma_wait(out.values);
      with_columns(scales.query, [&](int i, float scale) { out.values[i] *= scale; });
      fence(state_.values, out.values, residual);
      gemm_nn<T>(out.values, residual, stage.attention);
      hopper::wgmma_commit();
    } else if constexpr (SCAN == Scan::States) {
      fence(state_.values, residual);
      gemm_nn<T>(out.values, residual, stage.transform.low, false);
      gemm_nn<T>(out.values, residual, stage.transform.high);
      hopper::wgmma_commit();
    } else {
      fence(state_.values, residual);
    }
    gemm_nn<T>(state_.values, residual, stage.writers);
    hopper::wgmma_commit();
    if constexpr (SCAN != Scan::Local) hopper::wgmma_wait<1>(out.values);
    if constexpr (SCAN == Scan::Output) store_rows(stage, out, p_.out<T>(OUT));
    if constexpr (SCAN == Scan::States)
      saved().v_new.store_a_operand(row_, SplitOperand<CHUNK / 4>::of<T>(out.values));
    hopper::wgmma_wait(state_.values);
  }

  /// The transpose of forward(). The residual's gradient is dv.
  __device__ void backward(Stage& stage, const ScanScales& scales) {
    uint32_t dstate[WIDTH / 4];
    round_and_decay(dstate, scales);
    SquareOperand dout, dquery, dprobe;
    load_rows(stage, dout);
    Square dv;
    fence(dstate, dout);
    gemm_nt<T>(dv.values, dstate, stage.writers, false);
    gemm_nt<T>(dv.values, dout, stage.attention);
    hopper::wgmma_commit();
    if constexpr (!IS_LOCAL) saved().dstate.store_a_operand(row_, dstate);
    round_scaled(dquery, scales.query, [&](int i) { return value_of<T>(dout, i); });
    fence(state_.values, dquery);
    gemm_nn<T>(state_.values, dquery, stage.q);
    hopper::wgmma_commit();
    hopper::wgmma_wait<1>(dv.values);
    round_scaled(dprobe, scales.probe, [&](int i) { return dv.values[i]; });
    fence(dprobe);
    gemm_nn<T>(state_.values, dprobe, stage.k);
    hopper::wgmma_commit();
    if constexpr (!IS_LOCAL) store_rows(stage, dv, p_.out<T>(VALUE));
    hopper::wgmma_wait(state_.values);
  }

  __device__ void round_and_decay(uint32_t (&rounded)[WIDTH / 4], const ScanScales& scales) {
    to_a_operand<T>(state_.values, rounded);
    const float decay = scales.decay;
#pragma unroll
    for (float& value : state_.values) value *= decay;
  }

  template <class Values>
  __device__ static void round_scaled(SquareOperand& rounded, const float (&scales)[CHUNK],
                                      Values values) {
    Square scaled;
    with_columns(scales, [&](int i, float scale) { scaled.values[i] = values(i) * scale; });
    to_a_operand<T>(scaled.values, rounded);
  }

  __device__ SharedTile<T, false> rows_of(Stage& stage) const {
    return {stage.rows[warpgroup_].boxes[0]};
  }

  __device__ void load_rows(Stage& stage, SquareOperand& rows) const {
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step)
      rows_of(stage).load_fragment(row_, 16 * step, fragment_of(rows, step));
  }

  /// The warp transposes its result in the place of the rows that it has loaded.
  __device__ void store_rows(Stage& stage, const Square& result, T* target) const {
    SquareOperand rounded;
    to_a_operand<T>(result.values, rounded);
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step)
      rows_of(stage).store_fragment(row_, 16 * step, fragment_of(rounded, step));
    __syncwarp();
    const int line = row_ + lane() % 2 * 8;
    const int first = chunk_ * CHUNK;
    const int steps = slab_ * SLAB + line < p_.value_width ? block_.steps.count - first : 0;
    target += p_.value_at(block_.steps.first + first, block_.head) + slab_ * SLAB + line;
#pragma unroll
    for (int n = 0; n < K_STEPS; ++n) {
      const int step = 16 * n + lane() / 2;
      const uint4 vector = *reinterpret_cast<const uint4*>(rows_of(stage).vector(line, step));
      if (step < steps) *reinterpret_cast<uint4*>(target + p_.value_at(step, 0)) = vector;
    }
    hopper::fence_proxy_async();
  }

  __device__ SavedSlab<WIDTH>& saved() const {
    const int64_t index = (block_.first_slot + chunk_) * p_.heads + block_.head;
    return params_.workspace.saved[index * params_.workspace.slabs + slab_];
  }

  __device__ bool is_identity() const { return slab_ >= params_.workspace.slabs; }
  __device__ int first_column() const {
    return (slab_ - (is_identity() ? params_.workspace.slabs : 0)) * SLAB + row_;
  }

  /// Calls `visit(value, element)` for the warp's part of a state in global memory.
  template <class Float, class Visit>
  __device__ void each_element(Float* matrix, Visit visit) {
    const int rows = p_.width, columns = p_.value_width;
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i) {
      const int column = first_column() + State::row(i);
      if (State::column(i) < rows && column < columns)
        visit(state_.values[i], matrix[State::column(i) * columns + column]);
    }
  }

  __device__ void load_state() {
    const bool has_ones = SCAN == Scan::Local && is_identity();
#pragma unroll
    for (int i = 0; i < State::COUNT; ++i)
      state_.values[i] = has_ones && first_column() + State::row(i) == State::column(i) ? 1 : 0;
    const float* states = params_.segments.count > 1
                              ? params_.segments.states
                              : p_.in<float>(is_backward(SCAN) ? DSTATE : STATE);
    if (IS_LOCAL || states == nullptr) return;
    each_element(states + p_.state_at(block_.segment, block_.head),
                 [](float& value, const float& element) { value = element; });
  }

  __device__ void store_state() {
    const Segments& segments = params_.segments;
    float* states = IS_LOCAL ? segments.states
                             : p_.out<float>(is_backward(SCAN) ? int{STATE} : int{FINAL_STATE});
    if (SCAN == Scan::States || states == nullptr || !(IS_LOCAL || block_.is_last)) return;
    if (SCAN == Scan::Local && is_identity()) {
      transposed_map<WIDTH>(segments, p_, block_.segment, block_.head)
          .store_a_operand(first_column(),
                           SplitOperand<WIDTH / 4>::template of<MapHalf>(state_.values));
      return;
    }
    each_element(states + p_.state_at(IS_LOCAL ? block_.segment : block_.sequence, block_.head),
                 [](float& value, float& element) { element = value; });
  }

  const ScanParams<WIDTH>& params_;
  const Recurrence& p_;
  const ScanBlock<SCAN>& block_;
  int warpgroup_, slab_, row_, chunk_ = 0;
  State state_;
};

/// The producer is in the last warpgroup.
template <class T, int WIDTH, Scan SCAN>
__global__ void __launch_bounds__((MAX_SCAN_WARPGROUPS + 1) * WARPGROUP, 1)
    scan_kernel(const __grid_constant__ ScanParams<WIDTH> params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<ScanShared<WIDTH>*>(memory);
  const ScanBlock<SCAN> block(params);
  hopper::Pipeline pipeline =
      hopper::open_pipeline(shared.barriers, SCAN_STAGES, WARPGROUP * block.slabs);
  __syncthreads();
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= 4 * block.slabs) {
    hopper::setmaxnreg_dec<40>();
    if (warp == blockDim.x / LANES - 1) scan_producer(params, block, shared, pipeline);
  } else {
    hopper::setmaxnreg_inc<232>();
    ScanConsumer<T, WIDTH, SCAN>(params, block, warp).main_loop(shared, pipeline);
  }
#endif
}

}  // namespace flbench::linear_attention::scalar_decay
