// SPDX-License-Identifier: Apache-2.0
// The gradients of a chunk's q, k, gates and beta, from what the two scans saved. It is a
// persistent, warp-specialized kernel, bound by memory bandwidth. A block takes one chunk of one
// key head at a time, and sums the heads of its group in order.
//
// With U = T R, and the other names of chunk.cuh:
//
//   Gq = scale D * (dout U') B            Gk = -(strictly lower part of D * (dv U') B)
//   dq = scale diag(a) dout S' + Gq K
//   dk = -diag(a) dv S' + B diag(z) U dS' + Gk K + Gk' K + Gq' Q
//
// The first warpgroup computes Gq and the second Gk. Each then has 64 channels of dq and dk. Under
// similar keys the sums over U and G cancel, so both operands are split in two.
#pragma once

#include "ops_optimized/common/gpu/tile/warp_store.cuh"
#include "ops_optimized/linear_attention/gpu/scalar_decay/gate_gradients.cuh"

namespace flbench::linear_attention::scalar_decay {

constexpr int SLAB_STAGES = 2;

/// Where a block keeps dq and dk between the heads of a group. Its registers are all taken.
struct GroupSums {
  float4 values[READERS][Square::COUNT / 4][CONSUMER_WARPS * LANES];
};

template <int WIDTH>
struct GradientParams {
  CUtensorMap q, k, dout, dv, dq, dk;
  Recurrence p;
  Workspace<WIDTH> workspace;
  GroupSums* group_sums;
  float* partials;  ///< [slots, heads, 2]: of the rate's gradient, then the bias's. May be null.
  int items;        ///< Slots times key heads.
};

template <int WIDTH>
struct GradientShared {
  struct Slab {
    TmaTile<CHUNK, SLAB> rows[READERS];  ///< dout and dv.
    SavedSlab<WIDTH> saved;
  };

  Slab slabs[SLAB_STAGES];
  TmaTile<CHUNK, WIDTH> vectors[READERS];  ///< q and k.
  SplitTile<CHUNK, CHUNK> pairs[READERS];  ///< Gq and Gk.
  WarpStore<1>::Storage stores[CONSUMER_WARPS];
  StepScalars scalars;
  GateSums sums;
  float along[READERS][2][CHUNK];  ///< Of q and then k, its dot product with its gradient.
  hopper::Pipeline::Barriers slab_barriers[SLAB_STAGES], vector_barriers;
};

/// The second pipeline has the vectors and scalars. Its one stage also guards `pairs` and the sums.
struct GradientPipelines {
  hopper::Pipeline slabs, vectors;
};

/// Calls `body(steps, slot, key_head)` for each of the block's chunks.
template <int WIDTH, class Body>
__device__ __forceinline__ void each_item(const GradientParams<WIDTH>& params, Body body) {
#pragma unroll 1
  for (int item = blockIdx.x; item < params.items; item += gridDim.x) {
    const int slot = item / params.p.key_heads;
    const Span steps = params.p.packing.chunk_in(slot, CHUNK);
    if (hopper::warp_uniform(steps.count > 0)) body(steps, slot, item % params.p.key_heads);
  }
}

template <int WIDTH>
__device__ void gradient_producer(const GradientParams<WIDTH>& params,
                                  GradientShared<WIDTH>& shared, GradientPipelines& pipelines) {
  const Recurrence& p = params.p;
  const Workspace<WIDTH>& workspace = params.workspace;
  each_item(params, [&](Span steps, int64_t slot, int key_head) {
    const TileCoord at = tile_of(steps, key_head);
#pragma unroll 1
    for (int head = key_head * p.group; head < (key_head + 1) * p.group; ++head) {
      const int64_t index = slot * p.heads + head;
#pragma unroll 1
      for (int slab = 0; slab < workspace.slabs; ++slab) {
        hopper::produce(pipelines.slabs, sizeof(shared.slabs[0]), [&](int n, auto& full) {
          auto& stage = shared.slabs[n];
          hopper::tma_load(&stage.rows[0], params.dout, at.span, {slab * SLAB, 0, head}, full);
          hopper::tma_load(&stage.rows[1], params.dv, at.span, {slab * SLAB, 0, head}, full);
          fetch(stage.saved, workspace.saved[index * workspace.slabs + slab], full);
        });
      }
      hopper::produce(pipelines.vectors, sizeof(shared.vectors) + sizeof(StepScalars),
                      [&](int /*stage*/, auto& full) {
                        shared.vectors[0].load(params.q, at, full);
                        shared.vectors[1].load(params.k, at, full);
                        fetch(shared.scalars, workspace.for_backward[index].scalars, full);
                      });
    }
  });
}

template <class T, int WIDTH>
class GradientConsumer {
 public:
  __device__ GradientConsumer(const GradientParams<WIDTH>& params, GradientShared<WIDTH>& shared,
                              GradientPipelines& pipelines, int warp)
      : params_(params),
        p_(params.p),
        shared_(shared),
        pipelines_(pipelines),
        warp_(warp),
        store_(shared.stores[warp]) {}

  __device__ void main_loop() {
    each_item(params_, [&](Span steps, int64_t slot, int key_head) {
#pragma unroll 1
      for (int head = key_head * p_.group;; ++head) {
        add_head(steps, slot, head);
        if (head != key_head * p_.group) {
          with_group_sums([](float4& own, const float4& sum) {
            own = {own.x + sum.x, own.y + sum.y, own.z + sum.z, own.w + sum.w};
          });
        }
        if (head + 1 == (key_head + 1) * p_.group) break;
        release_vectors();
        with_group_sums([](const float4& own, float4& sum) { sum = own; });
      }
      store(steps, key_head);
    });
    store_.drain();
  }

 private:
  enum Reader { Q, K };

  /// Sums over the value channels, for the warpgroup's own channels.
  struct InterChunk {
    Square query, probe, writer;  ///< dout S', dv S' and U dS'.
  };

  __device__ int reader() const { return warp_ / 4; }
  __device__ int row() const { return warp_ % 4 * WARP_ROWS; }
  __device__ int step_of(int half) const { return row() + Square::row(2 * half); }
  /// With only 64 channels, the second warpgroup repeats the first one's, and they do not count.
  __device__ int box() const { return WIDTH > BOX_COLUMNS ? reader() : 0; }
  __device__ bool owns_box() const { return box() == reader(); }
  __device__ static void sync() { hopper::named_barrier_sync(1, CONSUMER_WARPS * LANES); }

  __device__ void release_vectors() { pipelines_.vectors.thread_release_and_advance(); }

  __device__ void add_head(Span steps, int64_t slot, int head) {
    InterChunk inter = {};
    Square pairs = {};
    const float state_dot = sum_over_slabs(inter, pairs);
    pipelines_.vectors.consumer_wait();
    if (p_.normalizes) normalize();
    float reads[2];
    add_inter_chunk(inter, reads);
    shared_.sums.set_state_dot(warp_, state_dot);
    write_pairs(pairs, reads);
    hopper::fence_proxy_async();
    sync();

    fence(dq_.values, dk_.values);
    add_intra_chunk(shared_.pairs[Q].low, shared_.pairs[K].low);
    add_intra_chunk(shared_.pairs[Q].high, shared_.pairs[K].high);
    hopper::wgmma_commit();
    if (warp_ == 0) {
      float* partials = params_.partials;
      shared_.sums.finish(p_, shared_.scalars, steps, head,
                          partials == nullptr ? nullptr : partials + 2 * (slot * p_.heads + head));
    }
    hopper::wgmma_wait(dq_.values);
    hopper::fence_operand(dk_.values);
  }

  /// `pairs` becomes dout U' or dv U'. Returns the thread's part of the dot product of S and dS.
  __device__ float sum_over_slabs(InterChunk& inter, Square& pairs) {
    float state_dot = 0;
    const int channel = box() * BOX_COLUMNS;
    int slab = 0;
#pragma unroll 1
    do {
      pipelines_.slabs.consumer_wait();
      const auto& stage = shared_.slabs[pipelines_.slabs.stage()];
      const SavedSlab<WIDTH>& saved = stage.saved;
      fence(pairs.values, inter.query.values, inter.probe.values, inter.writer.values);
#pragma unroll
      for (int step = 0; step < K_STEPS; ++step) {
        const uint64_t own = stage.rows[reader()].k_major(step);
        const uint64_t state = saved.state.mn_major(step, channel);
        const uint64_t v_new = saved.v_new.high.mn_major(step);
        hopper::wgmma_ss<T, true, false>(pairs.values, own, saved.v_new.low.mn_major(step), true);
        hopper::wgmma_ss<T, true, false>(pairs.values, own, v_new, true);
        hopper::wgmma_ss<T, true, false>(inter.query.values, stage.rows[Q].k_major(step), state,
                                         true);
        hopper::wgmma_ss<T, true, false>(inter.probe.values, stage.rows[K].k_major(step), state,
                                         true);
        hopper::wgmma_ss<T, false, false>(inter.writer.values, v_new,
                                          saved.dstate.mn_major(step, channel), true);
      }
      hopper::wgmma_commit();
      state_dot += dot_of(saved.state, saved.dstate);
      hopper::wgmma_wait<0>();
      pipelines_.slabs.thread_release_and_advance();
    } while (++slab < params_.workspace.slabs);
    for (Square* acc : {&pairs, &inter.query, &inter.probe, &inter.writer})
      hopper::fence_operand(acc->values);
    return state_dot;
  }

  __device__ static float dot_of(const CoreTile<SLAB, WIDTH>& a, const CoreTile<SLAB, WIDTH>& b) {
    using Vector = gpu::Pack<T, 8>;
    float sum = 0;
#pragma unroll 2
    for (int first = 0; first < SLAB * WIDTH / 8; first += CONSUMER_WARPS * LANES) {
      const Vector left =
          Vector::load_shared(reinterpret_cast<const uint4*>(&a) + first + threadIdx.x);
      const Vector right =
          Vector::load_shared(reinterpret_cast<const uint4*>(&b) + first + threadIdx.x);
#pragma unroll
      for (int e = 0; e < 8; ++e) sum = fmaf(left[e], right[e], sum);
    }
    return sum;
  }

  __device__ SharedTile<T, true> own_box(Reader vectors) const {
    return {shared_.vectors[vectors].boxes[box()]};
  }

  /// Calls `body(i, value)` for the vectors' element at each value of an accumulator.
  template <class Body>
  __device__ void with_vectors(Reader vectors, Body body) const {
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      uint32_t words[4];
      own_box(vectors).load_fragment(row(), 16 * step, words);
#pragma unroll
      for (int i = 0; i < 8; ++i) body(8 * step + i, value_of<T>(words, i));
    }
  }

  __device__ float inverse_norm(Reader vectors, int half) const {
    return (vectors == Q ? shared_.scalars.query_norm : shared_.scalars.key_norm)[step_of(half)];
  }

  /// In place. Folded into G, the norms could take it out of f16's range.
  __device__ void normalize() {
#pragma unroll
    for (const Reader vectors : {Q, K}) {
      if (!owns_box()) break;
      const float scales[] = {inverse_norm(vectors, 0), inverse_norm(vectors, 1)};
#pragma unroll
      for (int step = 0; step < K_STEPS; ++step) {
        uint32_t words[4];
        own_box(vectors).load_fragment(row(), 16 * step, words);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          words[i] = gpu::rounded_pair<T>(value_of<T>(words, 2 * i) * scales[i % 2],
                                          value_of<T>(words, 2 * i + 1) * scales[i % 2]);
        }
        own_box(vectors).store_fragment(row(), 16 * step, words);
      }
    }
    hopper::fence_proxy_async();
    sync();
  }

  /// `reads` gets what each of the thread's two steps gains from the chunk's first state.
  __device__ void add_inter_chunk(const InterChunk& inter, float (&reads)[2]) {
    const StepScalars& scalars = shared_.scalars;
    float from_start[2], to_end[2], of_query[2], of_writer[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float log2_decay = scalars.log2_decay[step_of(half)];
      from_start[half] = exp2_of(log2_decay);
      to_end[half] = exp2_of(scalars.log2_decay[CHUNK - 1] - log2_decay);
      of_query[half] = p_.scale * from_start[half];
      of_writer[half] = scalars.beta[step_of(half)] * to_end[half];
    }
    float queries[2] = {}, probes[2] = {}, writers[2] = {};
    with_vectors(Q, [&](int i, float q) {
      queries[half_of(i)] += q * inter.query.values[i];
      dq_.values[i] = of_query[half_of(i)] * inter.query.values[i];
    });
    with_vectors(K, [&](int i, float k) {
      probes[half_of(i)] += k * inter.probe.values[i];
      writers[half_of(i)] += k * inter.writer.values[i];
      dk_.values[i] = of_writer[half_of(i)] * inter.writer.values[i];
      dk_.values[i] -= from_start[half_of(i)] * inter.probe.values[i];
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float read = row_sum(of_query[half] * queries[half] - from_start[half] * probes[half]);
      const float written = row_sum(to_end[half] * writers[half]);
      reads[half] = owns_box() ? read : 0;
      if (lane() % 4 == 0) shared_.sums.writes[reader()][step_of(half)] = owns_box() ? written : 0;
    }
  }

  /// Stores the warpgroup's G, and its terms of the gates' and beta's gradients.
  __device__ void write_pairs(Square& pairs, const float (&reads)[2]) {
    const StepScalars& scalars = shared_.scalars;
    Square terms;
    fence();
    dot_products<T>(terms, shared_.vectors[reader()], shared_.vectors[K]);
    hopper::wgmma_commit();
    const float log2_decay[] = {scalars.log2_decay[step_of(0)], scalars.log2_decay[step_of(1)]};
    const float scale = reader() == Q ? p_.scale : -1;
    const Distances distances(row());
    with_columns(scalars.log2_decay, [&](int i, float of_column) {
      const int distance = distances[i];
      if (distance == 0 && reader() == K) shared_.sums.own[step_of(half_of(i))] = pairs.values[i];
      const float weight = scale * exp2_of(log2_decay[half_of(i)] - of_column);
      pairs.values[i] = distance >= (reader() == K) ? pairs.values[i] * weight : 0;
    });
    hopper::wgmma_wait(terms.values);
#pragma unroll
    for (int i = 0; i < Square::COUNT; ++i) terms.values[i] *= pairs.values[i];
    store_column_sums(terms, shared_.sums.by_beta[warp_]);
    with_columns(scalars.beta, [&](int i, float beta) {
      pairs.values[i] *= beta;
      terms.values[i] *= beta;
    });
    shared_.pairs[reader()].store_a_operand(row(), SplitOperand<CHUNK / 4>::of<T>(pairs.values));
    shared_.sums.set_gate_terms(warp_, terms, reads);
  }

  __device__ void add_intra_chunk(const CoreTile<CHUNK, CHUNK>& of_queries,
                                  const CoreTile<CHUNK, CHUNK>& of_keys) {
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step) {
      const uint64_t q = shared_.vectors[Q].mn_major(step, box() * BOX_COLUMNS);
      const uint64_t k = shared_.vectors[K].mn_major(step, box() * BOX_COLUMNS);
      hopper::wgmma_ss<T, true, false>(dq_.values, of_queries.k_major(step), k, true);
      hopper::wgmma_ss<T, true, false>(dk_.values, of_keys.k_major(step), k, true);
      hopper::wgmma_ss<T, false, false>(dk_.values, of_keys.mn_major(step), k, true);
      hopper::wgmma_ss<T, false, false>(dk_.values, of_queries.mn_major(step), q, true);
    }
  }

  __device__ Square& gradient(Reader vectors) { return vectors == Q ? dq_ : dk_; }

  template <class Body>
  __device__ void with_group_sums(Body body) {
    GroupSums& sums = params_.group_sums[blockIdx.x];
#pragma unroll
    for (const Reader vectors : {Q, K}) {
#pragma unroll
      for (int i = 0; i < Square::COUNT / 4; ++i) {
        float* own = gradient(vectors).values + 4 * i;
        float4 four = {own[0], own[1], own[2], own[3]};
        body(four, sums.values[vectors][i][threadIdx.x]);
        own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
      }
    }
  }

  /// A unit vector's gradient loses its part along that vector.
  __device__ void project_gradients() {
#pragma unroll
    for (const Reader vectors : {Q, K}) {
      float along[2] = {};
      with_vectors(vectors,
                   [&](int i, float x) { along[half_of(i)] += x * gradient(vectors).values[i]; });
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float sum = row_sum(along[half]);
        if (lane() % 4 == 0) shared_.along[vectors][reader()][step_of(half)] = owns_box() ? sum : 0;
      }
    }
    sync();
#pragma unroll
    for (const Reader vectors : {Q, K}) {
      const auto& parts = shared_.along[vectors];
      const float along[] = {parts[0][step_of(0)] + parts[1][step_of(0)],
                             parts[0][step_of(1)] + parts[1][step_of(1)]};
      with_vectors(vectors,
                   [&](int i, float x) { gradient(vectors).values[i] -= x * along[half_of(i)]; });
    }
  }

  __device__ void store(Span steps, int key_head) {
    if (p_.normalizes) project_gradients();
    const float of_query[] = {inverse_norm(Q, 0), inverse_norm(Q, 1)};
    const float of_key[] = {inverse_norm(K, 0), inverse_norm(K, 1)};
    release_vectors();
    if (!owns_box() || row() >= steps.count) return;
    const TileCoord at = tile_of(steps, key_head, row());
    store_.store<T>(params_.dq, at, dq_.values, of_query, box() * BOX_COLUMNS);
    store_.store<T>(params_.dk, at, dk_.values, of_key, box() * BOX_COLUMNS);
  }

  const GradientParams<WIDTH>& params_;
  const Recurrence& p_;
  GradientShared<WIDTH>& shared_;
  GradientPipelines& pipelines_;
  int warp_;
  WarpStore<1> store_;
  Square dq_, dk_;
};

constexpr int GRADIENT_THREADS = CONSUMER_WARPS * LANES + WARPGROUP;

template <class T, int WIDTH>
__global__ void __launch_bounds__(GRADIENT_THREADS, 1)
    gradients_kernel(const __grid_constant__ GradientParams<WIDTH> params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(hopper::BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<GradientShared<WIDTH>*>(memory);
  GradientPipelines pipelines{
      hopper::open_pipeline(shared.slab_barriers, SLAB_STAGES, CONSUMER_WARPS * LANES),
      hopper::open_pipeline(&shared.vector_barriers, 1, CONSUMER_WARPS * LANES)};
  __syncthreads();
  const int warp = hopper::warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= CONSUMER_WARPS) {
    hopper::setmaxnreg_dec<24>();
    if (warp == CONSUMER_WARPS) gradient_producer(params, shared, pipelines);
  } else {
    hopper::setmaxnreg_inc<240>();
    GradientConsumer<T, WIDTH>(params, shared, pipelines, warp).main_loop();
  }
#endif
}

}  // namespace flbench::linear_attention::scalar_decay
