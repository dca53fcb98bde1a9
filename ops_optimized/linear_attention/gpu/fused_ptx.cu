// SPDX-License-Identifier: Apache-2.0
// The forward of the gated delta rule in one kernel, which reads each operand once.
//
// Where the channels share a decay, it goes in a packet's factors, and the tiles are q and k as
// they lie in memory. A block works in rounds of four chunks, with one barrier between rounds:
// while its other teams carry the state through one round, four teams make the packets of the next
// and start the copies for the one after.
#include "ops_optimized/linear_attention/gpu/group_products.cuh"
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_optimized/linear_attention/gpu/prepare.cuh"
#include "ops_optimized/linear_attention/gpu/team_products.cuh"
#include "ops_optimized/linear_attention/gpu/walk.cuh"

namespace flbench::linear_attention {
namespace {

using Rules = Roles<Rule::Delta>;

constexpr int MAKERS = 4;
constexpr int AHEAD = 2 * MAKERS;  ///< In chunks, of the copies.
constexpr int PLACES = AHEAD + MAKERS;
/// From here on, the packets' trip through memory costs less than the idle processors do.
constexpr int MANY_SEGMENTS = 6;

/// Starts to copy a chunk's rows of q or k to squares of steps by channels.
template <int SQUARES, class T>
__device__ void fetch_tile(const Recurrence& p, Operand operand, Picks rows, int head, T* tile) {
  constexpr int EIGHTS = 2 * SQUARES;
  const int eight = own_lane() % EIGHTS;
  const T* source = p.in<T>(operand) + p.key_at(0, head) + 8 * eight;
  const unsigned pitch = p.key_heads * p.width;
  auto* target = reinterpret_cast<uint4*>(tile + eight * square_pitch(true) / 2);
#pragma unroll
  for (int first = 0; first < CHUNK; first += TEAM / EIGHTS) {
    const int step = first + own_lane() / EIGHTS;
    gpu::async_copy::start_if(rows.has(step) && 8 * eight < p.width, target + step,
                              source + uint64_t{pitch} * static_cast<unsigned>(rows.row(step)));
  }
}

/// Completes a packet whose tiles have arrived.
template <class E, int SQUARES>
__device__ void complete(const Recurrence& p, float log_decay, float beta, Draft& draft,
                         Packet<E> packet) {
  // A floor keeps the differences of the sums below exact enough. Its exponential is already zero.
  float sum = log_decay < -128 ? -128 : log_decay;
#pragma unroll
  for (int distance = 1; distance < CHUNK; distance *= 2) {
    const float earlier = __shfl_up_sync(~0U, sum, distance, CHUNK);
    if (own_lane() % CHUNK >= distance) sum += earlier;
  }
  Sums pairs[PAIRINGS] = {};
#pragma unroll
  for (int s = 0; s < SQUARES; ++s) {
    const auto queries =
        E::template read<true, false, false>(packet.tile(ASKS) + s * square_pitch(true));
    const auto keys =
        E::template read<true, false, false>(packet.tile(SOLVED) + s * square_pitch(true));
    E::multiply(pairs[PROBES_SOLVED], keys, keys);
    E::multiply(pairs[ASKS_SOLVED], queries, keys);
    if (p.normalizes) E::multiply(pairs[ASKS_DIRECT], queries, queries);
  }
  using Math = gpu::Math<float>;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = Sums::row(i);
    const int column = Sums::column(i);
    if (i / 2 == 2) continue;  // above the diagonal
    const float decay = Math::exp(__shfl_sync(~0U, sum, row) - __shfl_sync(~0U, sum, column));
    draft.pairs[PROBES_SOLVED][row][column] = pairs[PROBES_SOLVED].x[i] * decay;
    draft.pairs[ASKS_SOLVED][row][column] = pairs[ASKS_SOLVED].x[i] * decay;
    if (row == column) draft.pairs[ASKS_DIRECT][row][column] = pairs[ASKS_DIRECT].x[i];
  }
  const float whole = __shfl_sync(~0U, sum, CHUNK - 1);
  if (own_lane() == 0) packet.totals()[0] = Math::exp(whole);
  finish_packet<E, Rules>(p, draft, {beta, Math::exp(sum), Math::exp(whole - sum)}, packet);
}

template <class P, int SQUARES>
struct Rounds {
  using E = typename P::Engine;

  __host__ __device__ static Packet<E> packet_at(char* data) { return {data, SQUARES, true}; }
  __host__ __device__ static int chunk_bytes(int teams) {
    return stage_bytes<E>(packet_at(nullptr).bytes(Rule::Delta), teams);
  }
  __host__ __device__ static int shared_bytes(int teams) {
    return MAKERS * sizeof(Draft) + PLACES * chunk_bytes(teams);
  }

  __device__ Rounds(const Recurrence& p, int strips) : p(p), teams(blockDim.x / TEAM - MAKERS) {
    const int parts = (strips + teams - 1) / teams;
    first_strip = blockIdx.x % parts * teams;
    head = blockIdx.x / parts % p.heads;
    sequence = blockIdx.x / parts / p.heads;
    steps = p.steps_of(sequence);
    chunks = (steps.count + CHUNK - 1) / CHUNK;
  }

  /// Chunks take the places in turn.
  __device__ static int place_after(int place, int count) {
    return place + count - (place + count >= PLACES ? PLACES : 0);
  }

  __device__ Packet<E> packet(int place) const {
    return packet_at(reinterpret_cast<char*>(gpu::dynamic_memory()) + MAKERS * sizeof(Draft) +
                     place * chunk_bytes(teams));
  }

  __device__ typename Strip<E>::Four* rows(int place, int team) const {
    const Packet<E> own = packet(place);
    return reinterpret_cast<typename Strip<E>::Four*>(own.data + own.bytes(Rule::Delta)) +
           2 * TEAM * team + own_lane();
  }

  __device__ void make(int maker) const {
    Draft& draft = reinterpret_cast<Draft*>(gpu::dynamic_memory())[maker];
    const auto activation = p.activation(head, 0);
    const int step = own_lane() % CHUNK;
    Unconverted gate;
    Unconverted beta;
    bool has_gate = false;
    int place = maker;
    for (int first = -AHEAD; first < chunks; first += MAKERS) {
      float log_decay = gate.as(p.gate_dtype);
      if (activation.is_fused && has_gate)
        log_decay = activation.fused<QuickMath>(log_decay).log_decay;
      const float strength = beta.as(p.beta_dtype);
      gpu::async_copy::wait<0>();
      P::publish();
      const int later = first + AHEAD + maker;
      if (later < chunks) {
        const Span own = chunk_of(steps, later);
        fetch_tile<SQUARES>(p, QUERY, Picks::queries(p, own), head, packet(place).tile(ASKS));
        fetch_tile<SQUARES>(p, KEY, Picks::every(own), head, packet(place).tile(SOLVED));
        const Picks gates = Picks::gates(p, own);
        has_gate = gates.has(step);
        gate = {};
        if (has_gate)
          gate = Unconverted::of(p.inputs[GATE], p.gate_dtype, p.gate_at(gates.row(step), head, 0));
        beta = beta_of(p, own, head);
      }
      gpu::async_copy::commit();
      __syncwarp();
      const int next = later - MAKERS;
      if (next >= 0 && next < chunks)
        complete<E, SQUARES>(p, log_decay, strength, draft, packet(place_after(place, AHEAD)));
      place = place_after(place, MAKERS);
      end_round();
    }
  }

  __device__ void carry(int team) const {
    const int first_column = (first_strip + team) * SIDE;
    const Strip<E> strip(p, head, first_column);
    State<P, SQUARES, true> state;
    const auto fetch = [&](int chunk, int place) {
      strip.fetch(VALUE, Picks::every(chunk_of(steps, chunk)), rows(place, team));
      gpu::async_copy::commit();
    };
#pragma unroll 1
    for (int chunk = 0; chunk < AHEAD; ++chunk) fetch(chunk, chunk);
    state.load(columns_of(p, p.in<float>(STATE), sequence, head, first_column));
    end_round();
    end_round();
    int place = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Picks queries = Picks::queries(p, chunk_of(steps, chunk));
      gpu::async_copy::wait<AHEAD - 1>();
      const auto values = Strip<E>::fetched(rows(place, team)).turned();
      const Sums out = state.advance(Rule::Delta, true, packet(place), values).result;
      fetch(chunk + AHEAD, place_after(place, AHEAD));
      strip.store(p.outputs[OUT], queries, Square<E>::of(out).turned());
      state.settle();
      place = place_after(place, 1);
      if (place % MAKERS == 0 || chunk == chunks - 1) end_round();
    }
    gpu::async_copy::wait<0>();
    state.store(columns_of(p, p.out<float>(FINAL_STATE), sequence, head, first_column));
  }

  /// Unlike __syncthreads(), teams may reach it from different places.
  __device__ static void end_round() {
    asm volatile("barrier.sync 1, %0;" ::"r"(blockDim.x) : "memory");
  }

  const Recurrence& p;
  int teams, first_strip, head, chunks;
  int64_t sequence;
  Span steps;
};

template <class P, int SQUARES>
__global__ void __launch_bounds__((MAKERS + MAX_SCAN_TEAMS) * TEAM, 1)
    in_rounds(const Recurrence p, int strips) {
  if constexpr (P::TEAMS == 1 || FLBENCH_GPU_WGMMA) {
    const Rounds<P, SQUARES> rounds(p, strips);
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0);
    team < MAKERS ? rounds.make(team) : rounds.carry(team - MAKERS);
  }
}

template <class P, int SQUARES>
KernelResult launch_rounds(const KernelCall& call, const Recurrence& p) {
  const auto strips = static_cast<int>(gpu::ceil_div(p.value_width, SIDE));
  const int teams = scan_teams<P>(call, p, 1);
  const gpu::BlockShape shape{dim3((MAKERS + teams) * TEAM),
                              Rounds<P, SQUARES>::shared_bytes(teams)};
  if (gpu::capacity(reinterpret_cast<const void*>(in_rounds<P, SQUARES>), shape) == 0)
    return declined("it needs more shared memory");
  return gpu::launch_shaped(
      call, P::TEAMS == 1 ? "fused_mma" : "fused_wgmma", in_rounds<P, SQUARES>,
      p.packing.sequences * p.heads * gpu::ceil_div(strips, teams), shape, p, strips);
}

template <class P>
KernelResult launch_for_width(const KernelCall& call, const Recurrence& p) {
  return p.width <= 64 ? launch_rounds<P, 4>(call, p) : launch_rounds<P, 8>(call, p);
}

template <class T>
KernelResult launch_for_cores(const KernelCall& call, const Recurrence& p, Cores cores) {
  if (const char* reason = MmaEngine<T>::objection(call, p)) return declined(reason);
  return cores == Cores::Newest && gpu::hopper::is_usable(call)
             ? launch_for_width<GroupProducts<T>>(call, p)
             : launch_for_width<TeamProducts<MmaEngine<T>>>(call, p);
}

}  // namespace

KernelResult fused_forward(const KernelCall& call, const Recurrence& p, Cores cores) {
  if (p.rule != Rule::Delta || p.gate_width > 1 || p.width > 128 || p.width % 8 != 0)
    return declined("it takes a delta rule with one decay, on up to 128 channels in eights");
  if (segments_for(call, p) >= MANY_SEGMENTS) return declined("it does not cut a sequence up");
  return p.dtype == DType::F16 ? launch_for_cores<__half>(call, p, cores)
                               : launch_for_cores<__nv_bfloat16>(call, p, cores);
}

}  // namespace flbench::linear_attention
