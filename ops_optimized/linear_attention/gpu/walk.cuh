// SPDX-License-Identifier: Apache-2.0
// A scan carries a state through a sequence's packets, or its gradient back through them. A block
// has some columns of one head, 16 for each team. This is a team's part, however the packets come.
#pragma once

#include "ops_optimized/linear_attention/gpu/segments.cuh"
#include "ops_optimized/linear_attention/gpu/state.cuh"

namespace flbench::linear_attention {

/// Four teams have a scheduler each. More share a copy of the packets, where blocks are plenty.
template <class P>
int scan_teams(const KernelCall& call, const Recurrence& p, int segments) {
  const bool is_full = 2 * p.packing.sequences * segments * p.heads > call.device->processors;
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

/// One launch of a scan. A Trail or Back sweep whose trail has no data is a trial of the segments.
template <class E>
struct Course {
  const char* packets;
  Trail<E> trail;
  Segments segments;
  int strips;  ///< Those past the trail's are of the identity.
  int stages;
};

/// Chunks are counted in `turn`s, in the order that they are taken.
template <class P, int SQUARES, Sweep SWEEP>
class Walk {
 public:
  using E = typename P::Engine;

  /// With a `rule` that the compiler knows, a chunk's work has no branch.
  __device__ Walk(const Recurrence& p, Rule rule, const Course<E>& course)
      : p_(p),
        rule_(rule),
        course_(course),
        parts_((course.strips + teams() - 1) / teams()),
        head_(blockIdx.x / parts_ % p.heads),
        segment_(blockIdx.x / parts_ / p.heads),
        // A spare team repeats the last one's work.
        strip_number_(min(blockIdx.x % parts_ * teams() + threadIdx.x / TEAM, course.strips - 1)),
        steps_(course.segments.steps_of(p.steps_of(sequence()), own_segment())),
        first_slot_(p.packing.first_slot(sequence(), CHUNK, p.repeats) +
                    course.segments.first_chunk(p.steps_of(sequence()), own_segment())),
        strip_(p, head_, strip_number_ * SIDE) {}

  __device__ static int teams() { return blockDim.x / TEAM; }
  __device__ int turns() const { return (steps_.count + CHUNK - 1) / CHUNK; }

  /// The bytes of a packet that the sweep needs.
  __device__ int first_byte() const { return HAS_RESULTS ? 0 : layout().common_start(); }
  __device__ int end_byte() const { return layout().bytes(rule_); }

  __device__ const char* packet_of(int turn) const {
    return course_.packets + index(turn) * end_byte();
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

  __device__ void start() {
    const float* states = course_.segments.count == 1 ? p_.in<float>(GOES_BACK ? DSTATE : STATE)
                          : is_trial()                ? nullptr
                                                      : course_.segments.states;
    state_.load(columns_of(p_, states, segment_, head_, strip_number_ * SIDE));
    if (SWEEP == Sweep::Trail && identity_column() >= 0) state_.add_identity(identity_column());
  }

  __device__ void take(int turn, char* stage) {
    const Span own = chunk_of(steps_, number(turn));
    const Picks results =
        GOES_BACK ? Picks::every({own.first, is_trial() ? 0 : own.count}) : Picks::queries(p_, own);
    const bool leaves_trail = SWEEP != Sweep::Results && !is_trial();
    const Packet<E> packet{stage, SQUARES};
    if (leaves_trail) state_.keep(course_.trail.state(index(turn), strip_number_));
    const Square<E> rows = Strip<E>::fetched(own_rows(stage)).turned();
    const auto step = GOES_BACK ? state_.retreat(rule_, packet, rows)
                                : state_.advance(rule_, HAS_RESULTS, packet, rows);
    if constexpr (HAS_RESULTS) {
      strip_.store(p_.outputs[GOES_BACK ? int{VALUE} : int{OUT}], results,
                   Square<E>::of(step.result).turned());
    }
    if constexpr (SWEEP == Sweep::Results) {
      state_.settle();
    } else {
      const Square<E> written = Square<E>::of(step.written).turned();
      state_.settle();
      if (leaves_trail) course_.trail.written(index(turn), strip_number_)[own_lane()] = written;
    }
  }

  __device__ void finish() {
    gpu::async_copy::wait<0>();
    const Segments& segments = course_.segments;
    const bool is_last = own_segment() == (GOES_BACK ? 0 : segments.count - 1);
    float* result = p_.out<float>(GOES_BACK ? int{STATE} : int{FINAL_STATE});
    StateColumns<float> end =
        is_trial() ? columns_of(p_, segments.states, segment_, head_, strip_number_ * SIDE)
                   : columns_of(p_, HAS_RESULTS && is_last ? result : nullptr, sequence(), head_,
                                strip_number_ * SIDE);
    if (SWEEP == Sweep::Trail && identity_column() >= 0)
      end = {segments.map(p_, segment_, head_), segments.side, segments.side, identity_column()};
    state_.store(end);
  }

 private:
  static constexpr bool GOES_BACK = SWEEP == Sweep::Back;
  static constexpr bool HAS_RESULTS = SWEEP != Sweep::Trail;

  __device__ static Packet<E> layout() { return {nullptr, SQUARES}; }
  __device__ int sequence() const { return segment_ / course_.segments.count; }
  __device__ int own_segment() const { return segment_ % course_.segments.count; }
  __device__ bool is_trial() const {
    return SWEEP != Sweep::Results && course_.trail.data == nullptr;
  }
  __device__ int identity_column() const { return (strip_number_ - course_.trail.strips) * SIDE; }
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
  const Course<E>& course_;
  int parts_, head_;
  int segment_;  ///< Among those of every sequence.
  int strip_number_;
  Span steps_;
  int64_t first_slot_;
  Strip<E> strip_;
  State<P, SQUARES> state_;
};

}  // namespace flbench::linear_attention
