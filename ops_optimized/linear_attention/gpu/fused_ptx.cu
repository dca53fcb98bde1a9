// SPDX-License-Identifier: Apache-2.0
// The gated delta rule's forward as one fused, warp-specialized kernel. The bound is memory
// bandwidth, and the WY representation never leaves shared memory.
//
// Where the channels share a decay, it goes in a WyChunk's scales, and the tiles are q and k as
// they lie in memory. A block works in rounds of four chunks, with one barrier between rounds.
// While the consumer warps scan the state through one round, four producer warps prepare the next,
// and start cp.async for the one after.
#include "ops_optimized/common/gpu/tile/fragment/warp_gemm.cuh"
#include "ops_optimized/common/gpu/tile/fragment/warpgroup_gemm.cuh"
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/prepare_wy.cuh"
#include "ops_optimized/linear_attention/gpu/scan.cuh"

namespace flbench::linear_attention {
namespace {

using Rules = Roles<Rule::Delta>;

constexpr int PRODUCERS = 4;
constexpr int AHEAD = 2 * PRODUCERS;  ///< How many chunks ahead the copies run.
constexpr int STAGES = AHEAD + PRODUCERS;
/// From here on, the WY chunks' trip through global memory costs less than the idle SMs do.
constexpr int MANY_SEGMENTS = 6;

/// Starts to copy a chunk's rows of q or k to a step-major tile.
template <int FRAGMENTS, class T>
__device__ void fetch_tile(const Recurrence& p, Operand operand, StepMask rows, int head, T* tile) {
  constexpr int EIGHTS = 2 * FRAGMENTS;
  const int eight = lane() % EIGHTS;
  const T* source = p.in<T>(operand) + p.key_at(0, head) + 8 * eight;
  const unsigned pitch = p.key_heads * p.width;
  auto* target = reinterpret_cast<uint4*>(tile + eight * fragment_pitch(true) / 2);
#pragma unroll
  for (int first = 0; first < CHUNK; first += LOGICAL_WARP / EIGHTS) {
    const int step = first + lane() / EIGHTS;
    gpu::async_copy::start_if(rows.has(step) && 8 * eight < p.width, target + step,
                              source + uint64_t{pitch} * static_cast<unsigned>(rows.row(step)));
  }
}

/// Completes a WyChunk whose tiles have arrived.
template <class Mma, int FRAGMENTS>
__device__ void finish_chunk(const Recurrence& p, float log_decay, float beta, WyScratch& scratch,
                             WyChunk<Mma> wy) {
  // The log decays' cumulative sum. A floor, whose exponential is zero, keeps its differences exact
  // enough.
  float sum = log_decay < -128 ? -128 : log_decay;
#pragma unroll
  for (int distance = 1; distance < CHUNK; distance *= 2) {
    const float earlier = __shfl_up_sync(~0U, sum, distance, CHUNK);
    if (lane() % CHUNK >= distance) sum += earlier;
  }
  Acc pairs[PAIRINGS] = {};
#pragma unroll
  for (int s = 0; s < FRAGMENTS; ++s) {
    const auto queries =
        Mma::template read<true, false, false>(wy.tile(QUERIES) + s * fragment_pitch(true));
    const auto keys =
        Mma::template read<true, false, false>(wy.tile(SOLVED) + s * fragment_pitch(true));
    Mma::mma(pairs[PROBES_SOLVED], keys, keys);
    Mma::mma(pairs[QUERIES_SOLVED], queries, keys);
    if (p.normalizes) Mma::mma(pairs[QUERIES_DIRECT], queries, queries);
  }
  using Math = gpu::Math<float>;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = Acc::row(i);
    const int column = Acc::column(i);
    if (i / 2 == 2) continue;  // above the diagonal
    const float decay = Math::exp(__shfl_sync(~0U, sum, row) - __shfl_sync(~0U, sum, column));
    scratch.pairs[PROBES_SOLVED][row][column] = pairs[PROBES_SOLVED].values[i] * decay;
    scratch.pairs[QUERIES_SOLVED][row][column] = pairs[QUERIES_SOLVED].values[i] * decay;
    if (row == column) scratch.pairs[QUERIES_DIRECT][row][column] = pairs[QUERIES_DIRECT].values[i];
  }
  const float whole = __shfl_sync(~0U, sum, CHUNK - 1);
  if (lane() == 0) wy.chunk_decay()[0] = Math::exp(whole);
  finish_wy<Mma, Rules>(p, scratch, {beta, Math::exp(sum), Math::exp(whole - sum)}, wy);
}

template <class Gemm, int FRAGMENTS>
struct FusedForward {
  using Mma = typename Gemm::WarpMma;

  __host__ __device__ static WyChunk<Mma> wy_at(char* data) { return {data, FRAGMENTS, true}; }
  __host__ __device__ static int chunk_bytes(int warps) {
    return stage_bytes<Mma>(wy_at(nullptr).bytes(Rule::Delta), warps);
  }
  __host__ __device__ static int shared_bytes(int warps) {
    return PRODUCERS * sizeof(WyScratch) + STAGES * chunk_bytes(warps);
  }

  __device__ FusedForward(const Recurrence& p, int v_tiles)
      : p(p), warps(blockDim.x / LOGICAL_WARP - PRODUCERS) {
    const int parts = (v_tiles + warps - 1) / warps;
    first_v_tile = blockIdx.x % parts * warps;
    head = blockIdx.x / parts % p.heads;
    sequence = blockIdx.x / parts / p.heads;
    steps = p.steps_of(sequence);
    chunks = (steps.count + CHUNK - 1) / CHUNK;
  }

  /// Chunks take the stages in turn.
  __device__ static int stage_after(int stage, int count) {
    return stage + count - (stage + count >= STAGES ? STAGES : 0);
  }

  __device__ WyChunk<Mma> wy(int stage) const {
    return wy_at(reinterpret_cast<char*>(gpu::dynamic_memory()) + PRODUCERS * sizeof(WyScratch) +
                 stage * chunk_bytes(warps));
  }

  __device__ typename ValueTile<Mma>::Four* rows(int stage, int warp) const {
    const WyChunk<Mma> own = wy(stage);
    return reinterpret_cast<typename ValueTile<Mma>::Four*>(own.data + own.bytes(Rule::Delta)) +
           2 * LOGICAL_WARP * warp + lane();
  }

  __device__ void produce(int producer) const {
    WyScratch& scratch = reinterpret_cast<WyScratch*>(gpu::dynamic_memory())[producer];
    const auto activation = p.activation(head, 0);
    const int step = lane() % CHUNK;
    RawElement gate;
    RawElement beta;
    bool has_gate = false;
    int stage = producer;
    for (int first = -AHEAD; first < chunks; first += PRODUCERS) {
      float log_decay = gate.as(p.gate_dtype);
      if (activation.is_fused && has_gate)
        log_decay = activation.fused<FastMath>(log_decay).log_decay;
      const float step_beta = beta.as(p.beta_dtype);
      gpu::async_copy::wait<0>();
      Gemm::fence_copies();
      const int later = first + AHEAD + producer;
      if (later < chunks) {
        const Span own = chunk_of(steps, later);
        fetch_tile<FRAGMENTS>(p, QUERY, StepMask::queries(p, own), head, wy(stage).tile(QUERIES));
        fetch_tile<FRAGMENTS>(p, KEY, StepMask::every(own), head, wy(stage).tile(SOLVED));
        const StepMask gates = StepMask::gates(p, own);
        has_gate = gates.has(step);
        gate = {};
        if (has_gate)
          gate = RawElement::of(p.inputs[GATE], p.gate_dtype, p.gate_at(gates.row(step), head, 0));
        beta = beta_of(p, own, head);
      }
      gpu::async_copy::commit();
      __syncwarp();
      const int next = later - PRODUCERS;
      if (next >= 0 && next < chunks)
        finish_chunk<Mma, FRAGMENTS>(p, log_decay, step_beta, scratch,
                                     wy(stage_after(stage, AHEAD)));
      stage = stage_after(stage, PRODUCERS);
      end_round();
    }
  }

  __device__ void consume(int warp) const {
    const int first_column = (first_v_tile + warp) * SIDE;
    const ValueTile<Mma> v_tile(p, head, first_column);
    ChunkState<Gemm, FRAGMENTS, true> state;
    const auto fetch = [&](int chunk, int stage) {
      v_tile.fetch(VALUE, StepMask::every(chunk_of(steps, chunk)), rows(stage, warp));
      gpu::async_copy::commit();
    };
#pragma unroll 1
    for (int chunk = 0; chunk < AHEAD; ++chunk) fetch(chunk, chunk);
    state.load(columns_of(p, p.in<float>(STATE), sequence, head, first_column));
    end_round();
    end_round();
    int stage = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const StepMask queries = StepMask::queries(p, chunk_of(steps, chunk));
      gpu::async_copy::wait<AHEAD - 1>();
      const auto values = ValueTile<Mma>::fetched(rows(stage, warp)).transposed();
      const Acc out = state.forward(Rule::Delta, true, wy(stage), values).result;
      fetch(chunk + AHEAD, stage_after(stage, AHEAD));
      v_tile.store(p.outputs[OUT], queries, Fragment<Mma>::of(out).transposed());
      state.wait_for_writes();
      stage = stage_after(stage, 1);
      if (stage % PRODUCERS == 0 || chunk == chunks - 1) end_round();
    }
    gpu::async_copy::wait<0>();
    state.store(columns_of(p, p.out<float>(FINAL_STATE), sequence, head, first_column));
  }

  /// A named barrier. Unlike __syncthreads(), warps may reach it from different places.
  __device__ static void end_round() {
    asm volatile("barrier.sync 1, %0;" ::"r"(blockDim.x) : "memory");
  }

  const Recurrence& p;
  int warps, first_v_tile, head, chunks;
  int64_t sequence;
  Span steps;
};

template <class Gemm, int FRAGMENTS>
__global__ void __launch_bounds__((PRODUCERS + MAX_SCAN_WARPS) * LOGICAL_WARP, 1)
    fused_forward_kernel(const Recurrence p, int v_tiles) {
  if constexpr (Gemm::WARPS == 1 || FLBENCH_GPU_WGMMA) {
    const FusedForward<Gemm, FRAGMENTS> fused(p, v_tiles);
    const int warp = __shfl_sync(~0U, threadIdx.x / LOGICAL_WARP, 0);
    warp < PRODUCERS ? fused.produce(warp) : fused.consume(warp - PRODUCERS);
  }
}

template <class Gemm, int FRAGMENTS>
KernelResult launch_fused(const KernelCall& call, const Recurrence& p) {
  const auto v_tiles = static_cast<int>(gpu::ceil_div(p.value_width, SIDE));
  const int warps = scan_warps<Gemm>(call, p, 1);
  const gpu::BlockShape shape{dim3((PRODUCERS + warps) * LOGICAL_WARP),
                              FusedForward<Gemm, FRAGMENTS>::shared_bytes(warps)};
  if (gpu::capacity(reinterpret_cast<const void*>(fused_forward_kernel<Gemm, FRAGMENTS>), shape) ==
      0)
    return declined("it needs more shared memory");
  return gpu::launch_shaped(
      call, Gemm::WARPS == 1 ? "fused_mma" : "fused_wgmma", fused_forward_kernel<Gemm, FRAGMENTS>,
      p.packing.sequences * p.heads * gpu::ceil_div(v_tiles, warps), shape, p, v_tiles);
}

template <class Gemm>
KernelResult launch_for_width(const KernelCall& call, const Recurrence& p) {
  return p.width <= 64 ? launch_fused<Gemm, 4>(call, p) : launch_fused<Gemm, 8>(call, p);
}

template <class T>
KernelResult launch_for_cores(const KernelCall& call, const Recurrence& p, Cores cores) {
  if (const char* reason = unsupported_reason<TensorCoreMma<T>>(p)) return declined(reason);
  if (!gpu::mma::is_usable(call)) return declined("it needs mma.sync");
  return cores == Cores::Newest && gpu::hopper::is_usable(call)
             ? launch_for_width<WarpgroupGemm<T>>(call, p)
             : launch_for_width<WarpGemm<TensorCoreMma<T>>>(call, p);
}

}  // namespace

KernelResult fused_forward(const KernelCall& call, const Recurrence& p, Cores cores) {
  if (p.has(DOUT)) return declined("it is a forward kernel");
  if (p.rule != Rule::Delta || p.gate_width > 1 || p.width > 128 || p.width % 8 != 0)
    return declined(
        "needs a delta rule with a scalar decay, and a head dimension of 8, 16, ... 128");
  if (segments_for(call, p) >= MANY_SEGMENTS) return declined("it has no sequence parallelism");
  return p.dtype == DType::F16 ? launch_for_cores<__half>(call, p, cores)
                               : launch_for_cores<__nv_bfloat16>(call, p, cores);
}

}  // namespace flbench::linear_attention
