// SPDX-License-Identifier: Apache-2.0
// A scan carries a state through a sequence's packets, or its gradient back through them. A block
// has some columns of one head, 16 for each team. This is a team's part, however the packets come.
#pragma once

#include "ops_optimized/linear_attention/gpu/state.cuh"

namespace flbench::linear_attention {

constexpr int MAX_SCAN_TEAMS = 8;

/// Four teams have a scheduler each. More share a copy of the packets, where blocks are plenty.
template <class P>
int scan_teams(const KernelCall& call, const Recurrence& p) {
  const bool is_full = 2 * p.packing.sequences * p.heads > call.device->processors;
  return std::min<int>(gpu::ceil_div(p.value_width, SIDE * P::TEAMS) * P::TEAMS,
                       is_full ? MAX_SCAN_TEAMS : 4);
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

/// Chunks are counted in `turn`s, in the order that they are taken.
template <class P, int SQUARES, Sweep SWEEP>
class Walk {
 public:
  using E = typename P::Engine;

  /// With a `rule` that the compiler knows, a chunk's work has no branch.
  __device__ Walk(const Recurrence& p, Rule rule, const Trail<E>& trail)
      : p_(p),
        rule_(rule),
        trail_(trail),
        parts_((trail.strips + teams() - 1) / teams()),
        head_(blockIdx.x / parts_ % p.heads),
        sequence_(blockIdx.x / parts_ / p.heads),
        // A spare team repeats the last one's work.
        strip_number_(min(blockIdx.x % parts_ * teams() + threadIdx.x / TEAM, trail.strips - 1)),
        steps_(p.steps_of(sequence_)),
        first_slot_(p.packing.first_slot(sequence_, CHUNK, p.repeats)),
        strip_(p, head_, strip_number_ * SIDE),
        state_(p, sequence_, head_, strip_number_ * SIDE) {}

  __device__ static int teams() { return blockDim.x / TEAM; }
  __device__ int turns() const { return (steps_.count + CHUNK - 1) / CHUNK; }

  /// The bytes of a packet that the sweep needs.
  __device__ int first_byte() const { return HAS_RESULTS ? 0 : layout().common_start(); }
  __device__ int end_byte() const { return layout().bytes(rule_); }

  __device__ const char* packet_of(int turn, const char* packets) const {
    return packets + index(turn) * end_byte();
  }

  /// Of the block's shared memory.
  __device__ char* stage(int n) const {
    return reinterpret_cast<char*>(gpu::dynamic_memory()) + n * stage_bytes<E>(end_byte(), teams());
  }

  /// Starts to copy the thread's own share of the rows. After the last turn there are none.
  __device__ void fetch_rows(int turn, char* stage) const {
    Span own = chunk_of(steps_, number(turn));
    if (GOES_BACK && turn >= turns()) own = {0, 0};
    strip_.fetch(GOES_BACK ? DOUT : VALUE, GOES_BACK ? Picks::queries(p_, own) : Picks::every(own),
                 own_rows(stage));
  }

  __device__ void start() { state_.load(p_.in<float>(GOES_BACK ? DSTATE : STATE)); }

  __device__ void take(int turn, char* stage) {
    const Span own = chunk_of(steps_, number(turn));
    const Picks results = GOES_BACK ? Picks::every(own) : Picks::queries(p_, own);
    const Packet<E> packet{stage, SQUARES};
    if (SWEEP != Sweep::Results) state_.keep(trail_.state(index(turn), strip_number_));
    const Square<E> rows = Strip<E>::fetched(own_rows(stage)).turned();
    const auto step = GOES_BACK ? state_.retreat(rule_, packet, rows)
                                : state_.advance(rule_, HAS_RESULTS, packet, rows);
    if constexpr (HAS_RESULTS) {
      strip_.store(p_.outputs[GOES_BACK ? int{VALUE} : int{OUT}], results,
                   Square<E>::of(step.result).turned());
    }
    if (SWEEP != Sweep::Results)
      trail_.written(index(turn), strip_number_)[own_lane()] = Square<E>::of(step.written).turned();
    state_.settle();
  }

  __device__ void finish() {
    gpu::async_copy::wait<0>();
    if (HAS_RESULTS) state_.store(p_.out<float>(GOES_BACK ? int{STATE} : int{FINAL_STATE}));
  }

 private:
  static constexpr bool GOES_BACK = SWEEP == Sweep::Back;
  static constexpr bool HAS_RESULTS = SWEEP != Sweep::Trail;

  __device__ static Packet<E> layout() { return {nullptr, SQUARES}; }
  __device__ int number(int turn) const { return GOES_BACK ? turns() - 1 - turn : turn; }
  __device__ int64_t index(int turn) const {
    return (first_slot_ + number(turn)) * p_.heads + head_;
  }

  __device__ typename Strip<E>::Four* own_rows(char* stage) const {
    return reinterpret_cast<typename Strip<E>::Four*>(stage + end_byte()) +
           threadIdx.x / TEAM * 2 * TEAM + own_lane();
  }

  const Recurrence& p_;
  Rule rule_;
  const Trail<E>& trail_;
  int parts_, head_;
  int64_t sequence_;
  int strip_number_;
  Span steps_;
  int64_t first_slot_;
  Strip<E> strip_;
  State<P, SQUARES> state_;
};

}  // namespace flbench::linear_attention
