// SPDX-License-Identifier: Apache-2.0
// Carries a state through a sequence's packets, or its gradient back through them. A block has some
// columns of one head, 16 for each team, and copies packets to shared memory ahead of their use.
#pragma once

#include "ops_optimized/linear_attention/gpu/state.cuh"

namespace flbench::linear_attention {

constexpr int MAX_SCAN_TEAMS = 8;

/// Four teams have a scheduler each. More share a copy of the packets, where blocks are plenty.
inline int scan_teams(const KernelCall& call, const Recurrence& p) {
  const bool is_full = 2 * p.packing.sequences * p.heads > call.device->processors;
  return std::min<int>(gpu::ceil_div(p.value_width, SIDE), is_full ? MAX_SCAN_TEAMS : 4);
}

/// What a scan leaves for the backward, for each slot, head and strip of columns: the state that
/// the chunk meets, then the rows that it writes, as steps by columns.
template <class E>
struct Trail {
  __host__ __device__ int64_t count(int64_t chunks) const {
    return chunks * strips * (squares + 1) * TEAM;
  }
  __device__ Square<E>* state(int64_t chunk, int strip) const {
    return data + count(chunk) + strip * (squares + 1) * TEAM;
  }
  __device__ Square<E>* written(int64_t chunk, int strip) const {
    return state(chunk, strip) + squares * TEAM;
  }

  Square<E>* data;
  int strips, squares;
};

/// One stage of a block's shared memory: a packet, then each team's strip.
template <class E>
__host__ __device__ int stage_bytes(int packet_bytes, int teams) {
  return packet_bytes + teams * AREA * sizeof(typename E::Element);
}

/// Forward, leaving the results or a trail; or back, leaving both.
enum class Sweep { Results, Trail, Back };

/// `stages` is 2 or 4. With a rule that is known here, a chunk's work has no branch, and its chains
/// of products overlap. An Engine that does not round gains little by that, so it takes any rule.
template <class E, Rule RULE, int SQUARES, Sweep SWEEP>
__global__ void __launch_bounds__(MAX_SCAN_TEAMS* TEAM)
    scan(const Recurrence p, const char* packets, const Trail<E> trail, int stages) {
  constexpr bool GOES_BACK = SWEEP == Sweep::Back;
  constexpr bool HAS_RESULTS = SWEEP != Sweep::Trail;
  const Rule rule = E::ROUNDS ? RULE : p.rule;
  const int teams = blockDim.x / TEAM;
  const int team = threadIdx.x / TEAM;
  const int parts = (trail.strips + teams - 1) / teams;
  // A spare team repeats the last one's work.
  const int strip_number = min(blockIdx.x % parts * teams + team, trail.strips - 1);
  const int head = blockIdx.x / parts % p.heads;
  const int64_t sequence = blockIdx.x / parts / p.heads;
  const Span steps = p.steps_of(sequence);
  const int chunks = (steps.count + CHUNK - 1) / CHUNK;
  const int64_t first_slot = p.packing.first_slot(sequence, CHUNK, p.repeats);
  const Packet<E> layout{nullptr, SQUARES};
  const int packet_bytes = layout.bytes(rule);
  const Strip<E> strip(p, head, strip_number * SIDE);

  const auto stage = [&](int turn) {
    return reinterpret_cast<char*>(gpu::dynamic_memory()) +
           (turn & (stages - 1)) * stage_bytes<E>(packet_bytes, teams);
  };
  const auto own_rows = [&](int turn) {
    return reinterpret_cast<typename Strip<E>::Four*>(stage(turn) + packet_bytes) +
           2 * TEAM * team + own_lane();
  };
  const auto number = [&](int turn) { return GOES_BACK ? chunks - 1 - turn : turn; };
  const auto index = [&](int turn) { return (first_slot + number(turn)) * p.heads + head; };
  const auto fetch = [&](int turn) {
    if (turn < chunks) {
      const char* source = packets + index(turn) * packet_bytes;
      char* target = stage(turn);
#pragma unroll 1
      for (int at = (HAS_RESULTS ? 0 : layout.common_start()) + 16 * threadIdx.x; at < packet_bytes;
           at += 16 * blockDim.x)
        gpu::async_copy::start(reinterpret_cast<uint4*>(target + at), source + at);
      const Span own = chunk_of(steps, number(turn));
      strip.fetch(GOES_BACK ? DOUT : VALUE, GOES_BACK ? Picks::queries(p, own) : Picks::every(own),
                  own_rows(turn));
    }
    gpu::async_copy::commit();
  };

  State<E, SQUARES> state(p, sequence, head, strip_number * SIDE);
  state.load(p.in<float>(GOES_BACK ? DSTATE : STATE));
#pragma unroll 1
  for (int turn = 0; turn < stages - 1; ++turn) fetch(turn);
#pragma unroll 1
  for (int turn = 0; turn < chunks; ++turn) {
    stages == 2 ? gpu::async_copy::wait<0>() : gpu::async_copy::wait<2>();
    __syncthreads();
    fetch(turn + stages - 1);
    const Span own = chunk_of(steps, number(turn));
    const Picks results = GOES_BACK ? Picks::every(own) : Picks::queries(p, own);
    const Packet<E> packet{stage(turn), SQUARES};
    if (SWEEP != Sweep::Results) state.keep(trail.state(index(turn), strip_number));
    const Square<E> rows = Strip<E>::fetched(own_rows(turn)).turned();
    const auto step = GOES_BACK ? state.retreat(rule, packet, rows)
                                : state.advance(rule, HAS_RESULTS, packet, rows);
    if constexpr (HAS_RESULTS) {
      strip.store(p.outputs[GOES_BACK ? int{VALUE} : int{OUT}], results,
                  Square<E>::of(step.result).turned());
    }
    if (SWEEP != Sweep::Results)
      trail.written(index(turn), strip_number)[own_lane()] = Square<E>::of(step.written).turned();
  }
  if (HAS_RESULTS) state.store(p.out<float>(GOES_BACK ? int{STATE} : int{FINAL_STATE}));
}

}  // namespace flbench::linear_attention
