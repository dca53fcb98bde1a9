// SPDX-License-Identifier: Apache-2.0
// Moves a chunk's rows of the operands between global memory and registers.
#pragma once

#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/linear_attention/gpu/squares.cuh"

namespace flbench::linear_attention {

using Any = AnyFloat<__half, __nv_bfloat16>;

__device__ inline int bytes_of(DType dtype) {
  return dtype == DType::F32 ? 4 : 2;
}

/// Which of a chunk's steps have a row of some operand. Those rows are consecutive.
struct Picks {
  static constexpr unsigned ALL = (1U << CHUNK) - 1;

  __device__ static Picks every(Span steps) {
    return {static_cast<int>(steps.first), (1U << steps.count) - 1};
  }
  __device__ static Picks queries(const Recurrence& p, Span steps) {
    return in_phase(steps, p.repeats, p.repeats - 1);
  }
  __device__ static Picks gates(const Recurrence& p, Span steps) {
    return p.has(GATE) ? in_phase(steps, p.repeats, 0) : Picks{0, 0};
  }

  __device__ static Picks in_phase(Span steps, unsigned repeats, unsigned phase) {
    if (repeats == 1) return every(steps);
    const auto first = static_cast<unsigned>(steps.first);
    const unsigned token = (first + repeats - 1 - phase) / repeats;
    Picks picks{static_cast<int>(token), 0};
    for (int t = token * repeats + phase - first; t < steps.count; t += repeats)
      picks.mask |= 1U << t;
    return picks;
  }

  __device__ bool has(int step) const { return (mask >> step & 1) != 0; }
  __device__ int row(int step) const { return first + __popc(mask & ((1U << step) - 1)); }
  __device__ Picks only_if(bool holds) const { return {first, holds ? mask : 0}; }

  int first;
  unsigned mask;
};

/// One channel of an operand, in a chunk.
struct Track {
  __device__ static Track of_keys(const Recurrence& p, Picks rows, int head, int channel) {
    return {rows.only_if(channel < p.width), p.key_at(rows.first, head) + channel,
            p.key_heads * p.width};
  }
  __device__ static Track of_probes(const Recurrence& p, Picks rows, int head, int channel) {
    return {rows.only_if(channel < p.width), p.probe_at(rows.first, head) + channel,
            p.heads * p.width};
  }
  __device__ static Track of_gates(const Recurrence& p, Picks rows, int head, int channel) {
    return {rows.only_if(channel < p.width), p.gate_at(rows.first, head, channel),
            p.heads * p.gate_width};
  }

  /// Calls `visit(step, element)` for each step that has one.
  template <class T, class Visit>
  __device__ void each(T* data, Visit visit) const {
    T* element = data + first;
    if (rows.mask == Picks::ALL) {
#pragma unroll
      for (int t = 0; t < CHUNK; ++t) visit(t, element[t * stride]);
      return;
    }
#pragma unroll
    for (int t = 0; t < CHUNK; ++t) {
      if (!rows.has(t)) continue;
      visit(t, *element);
      element += stride;
    }
  }

  __device__ void store(void* data, DType dtype, const float (&values)[CHUNK]) const {
    if (dtype == DType::F32) {
      each(static_cast<float*>(data), [&](int t, float& element) { element = values[t]; });
      return;
    }
    each(static_cast<uint16_t*>(data), [&](int t, uint16_t& element) {
      const __half half(values[t]);
      const __nv_bfloat16 brain(values[t]);
      uint16_t both[2];
      memcpy(both, &half, 2);
      memcpy(both + 1, &brain, 2);
      element = dtype == DType::F16 ? both[0] : both[1];
    });
  }

  Picks rows;
  int64_t first;
  int stride;
};

/// A track's elements as they lie in memory. Nothing waits for them until they are converted, so
/// several can be on their way at once. An absent one is 0.
class Loaded {
 public:
  __device__ Loaded(const void* data, DType dtype, const Track& track) : dtype_(dtype) {
    const auto take = [&](int t, auto& element) { bits_[t] = __ldg(&element); };
    if (dtype == DType::F32) {
      track.each(static_cast<const uint32_t*>(data), take);
    } else {
      track.each(static_cast<const uint16_t*>(data), take);
    }
  }

  __device__ void convert(float (&values)[CHUNK]) const {
    if (dtype_ == DType::F16) {
#pragma unroll
      for (int t = 0; t < CHUNK; ++t) {
        __half half;
        memcpy(static_cast<void*>(&half), bits_ + t, sizeof(half));
        values[t] = float(half);
      }
      return;
    }
#pragma unroll
    for (int t = 0; t < CHUNK; ++t)
      values[t] = __uint_as_float(bits_[t] << (dtype_ == DType::F32 ? 0 : 16));
  }

 private:
  uint32_t bits_[CHUNK] = {};
  DType dtype_;
};

/// One channel of a chunk's vectors, as given.
template <class E, class Rules>
struct Channel {
  __device__ Channel(const Recurrence& p, Span steps, int head, int channel) {
    const Picks every = Picks::every(steps);
    const Track of_gate = Track::of_gates(p, Picks::gates(p, steps), head, channel);
    const Track of_probe = Track::of_probes(p, every.only_if(Rules::HAS_DIRECT), head, channel);
    const Loaded gates(p.inputs[GATE], p.gate_dtype, of_gate);
    const Loaded queries(p.inputs[QUERY], E::dtype(p),
                         Track::of_keys(p, Picks::queries(p, steps), head, channel));
    const Loaded keys(p.inputs[KEY], E::dtype(p), Track::of_keys(p, every, head, channel));
    if constexpr (Rules::HAS_DIRECT) {
      const Loaded probes(p.inputs[PROBE], E::dtype(p), of_probe);
      const Loaded writers(p.inputs[WRITER], E::dtype(p), of_probe);
      probes.convert(vectors[PROBES]);
      writers.convert(vectors[SOLVED]);
      keys.convert(vectors[DIRECT]);
    } else {
      keys.convert(vectors[PROBES]);
      keys.convert(vectors[SOLVED]);
    }
    queries.convert(vectors[ASKS]);
    gates.convert(decays);
    if (p.has(LOG_RATE) && of_gate.rows.mask != 0) {
      const auto activation = p.activation(head, channel);
#pragma unroll
      for (int t = 0; t < CHUNK; ++t)
        decays[t] = of_gate.rows.has(t) ? activation(decays[t]).log_decay : 0;
    }
#pragma unroll
    for (int t = 0; t < CHUNK; ++t) decays[t] = gpu::Math<float>::exp(decays[t]);
  }

  /// Lanes 0 to 15 ask L2 for their step's rows of every channel.
  __device__ static void prefetch_all(const Recurrence& p, Span steps, int head) {
    const auto ask = [&](Operand operand, DType dtype, Picks rows, int64_t at, int count) {
      if (own_lane() >= CHUNK || !rows.has(own_lane())) return;
      const char* first = p.in<char>(operand) + at * bytes_of(dtype);
      for (int byte = 0; byte < count * bytes_of(dtype); byte += 128) prefetch(first + byte);
    };
    const int step = own_lane() % CHUNK;
    const Picks every = Picks::every(steps);
    const Picks queries = Picks::queries(p, steps);
    const Picks gates = Picks::gates(p, steps);
    ask(GATE, p.gate_dtype, gates, p.gate_at(gates.row(step), head, 0), p.gate_width);
    ask(QUERY, p.dtype, queries, p.key_at(queries.row(step), head), p.width);
    ask(KEY, p.dtype, every, p.key_at(every.row(step), head), p.width);
    if constexpr (Rules::HAS_DIRECT) {
      ask(PROBE, p.dtype, every, p.probe_at(every.row(step), head), p.width);
      ask(WRITER, p.dtype, every, p.probe_at(every.row(step), head), p.width);
    }
  }

  float vectors[ROLES][CHUNK];
  float decays[CHUNK];
};

/// 16 columns of a chunk's values or results, as a square of steps by columns. The columns are
/// shuffled so that a lane has four neighbours from each of two rows, and moves them at once.
template <class E>
class Strip {
 public:
  struct alignas(2 * sizeof(typename E::Pair)) Four {
    typename E::Pair first, second;
  };

  /// The value column of a square's own.
  __device__ static int column_of(int own) { return own % 8 / 2 * 4 + own / 8 * 2 + own % 2; }

  __device__ Strip(const Recurrence& p, int head, int first_column)
      : p_(p),
        first_(p.value_at(0, head) + first_column + own_lane() % 4 * 4),
        columns_(p.value_width - first_column - own_lane() % 4 * 4) {}

  /// Starts to copy the lane's share to `own[0]` and `own[TEAM]`.
  __device__ void fetch(Operand operand, Picks rows, Four* own) const {
    using Word = std::conditional_t<sizeof(Four) == 8, float2, float4>;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (is_whole(rows, half)) {
        gpu::async_copy::start(reinterpret_cast<Word*>(own + half * TEAM),
                               p_.in<typename E::Element>(operand) + at(rows, half));
      } else {
        own[half * TEAM] = gathered(operand, rows, half);
      }
    }
  }

  __device__ static Square<E> fetched(const Four* own) { return joined(own[0], own[TEAM]); }

  __device__ Square<E> load(Operand operand, Picks rows) const {
    const auto* data = p_.in<typename E::Element>(operand);
    const auto four = [&](int half) {
      return is_whole(rows, half) ? *reinterpret_cast<const Four*>(data + at(rows, half))
                                  : gathered(operand, rows, half);
    };
    return joined(four(0), four(1));
  }

  __device__ void store(void* data, Picks rows, const Square<E>& square) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Four four = {square.pairs[half], square.pairs[half + 2]};
      if (is_whole(rows, half)) {
        *reinterpret_cast<Four*>(static_cast<typename E::Element*>(data) + at(rows, half)) = four;
      } else if (rows.has(step(half))) {
        const float2 first = E::floats(four.first);
        const float2 second = E::floats(four.second);
        const float values[] = {first.x, first.y, second.x, second.y};
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          if (n < columns_) Any::write(data, E::dtype(p_), at(rows, half) + n, values[n]);
        }
      }
    }
  }

 private:
  __device__ static int step(int half) { return own_lane() / 4 + 8 * half; }
  __device__ static Square<E> joined(const Four& upper, const Four& lower) {
    return {{upper.first, lower.first, upper.second, lower.second}};
  }

  __device__ int64_t at(Picks rows, int half) const {
    return first_ + int64_t{rows.row(step(half))} * (p_.heads * p_.value_width);
  }

  __device__ bool is_whole(Picks rows, int half) const {
    return rows.has(step(half)) && columns_ > 0 && p_.value_width % 4 == 0 &&
           (E::ROUNDS || p_.dtype == DType::F32);
  }

  __device__ Four gathered(Operand operand, Picks rows, int half) const {
    float values[4] = {};
    if (rows.has(step(half))) {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        if (n < columns_)
          values[n] = Any::read(p_.inputs[operand], E::dtype(p_), at(rows, half) + n);
      }
    }
    return {E::pair(values[0], values[1]), E::pair(values[2], values[3])};
  }

  const Recurrence& p_;
  int64_t first_;
  int columns_;  ///< From the lane's first to the row's end.
};

}  // namespace flbench::linear_attention
