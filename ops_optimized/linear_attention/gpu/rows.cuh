// SPDX-License-Identifier: Apache-2.0
// Moves a chunk's rows of the operands between global memory and registers.
#pragma once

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

/// An element as it lies in memory. Nothing waits for it until it is converted, so many can be on
/// their way at once.
struct Unconverted {
  __device__ static Unconverted of(const uint32_t* element) { return {__ldg(element)}; }

  __device__ static Unconverted of(const uint16_t* element) {
#if FLBENCH_GPU_PTX
    // The compiler would wait for two of 16 bits, to put them in one register.
    uint32_t bits;
    asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(bits) : "l"(element));
    return {bits};
#else
    return {__ldg(element)};
#endif
  }

  __device__ static Unconverted of(const void* data, DType dtype, int64_t at) {
    return dtype == DType::F32 ? of(static_cast<const uint32_t*>(data) + at)
                               : of(static_cast<const uint16_t*>(data) + at);
  }

  __device__ float as(DType dtype) const {
    if (dtype != DType::F16) return __uint_as_float(bits << (dtype == DType::F32 ? 0 : 16));
    __half half;
    memcpy(static_cast<void*>(&half), &bits, sizeof(half));
    return float(half);
  }

  uint32_t bits = 0;
};

/// A track's elements. An absent one is 0.
class Loaded {
 public:
  __device__ Loaded(const void* data, DType dtype, const Track& track) : dtype_(dtype) {
    const auto take = [&](int t, auto& element) { elements_[t] = Unconverted::of(&element); };
    if (dtype == DType::F32) {
      track.each(static_cast<const uint32_t*>(data), take);
    } else {
      track.each(static_cast<const uint16_t*>(data), take);
    }
  }

  __device__ void convert(float (&values)[CHUNK]) const {
    const auto all_as = [&](DType dtype) {
#pragma unroll
      for (int t = 0; t < CHUNK; ++t) values[t] = elements_[t].as(dtype);
    };
    dtype_ == DType::F32   ? all_as(DType::F32)
    : dtype_ == DType::F16 ? all_as(DType::F16)
                           : all_as(DType::BF16);
  }

 private:
  Unconverted elements_[CHUNK];
  DType dtype_;
};

/// A gate's activation to about 20 bits, in a few instructions.
struct QuickMath {
  __device__ static float exp(float x) { return gpu::Math<float>::exp(x); }
  __device__ static float reciprocal(float x) { return gpu::Math<float>::reciprocal(x); }

  /// From 0 to 1, by the series of the inverse hyperbolic tangent.
  __device__ static float log1p(float x) {
    const float z = x * reciprocal(2 + x);
    const float s = z * z;
    return z * (2 + s * (2.F / 3 + s * (2.F / 5 + s * (2.F / 7 + s * (2.F / 9 + s * (2.F / 11))))));
  }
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
      for (int t = 0; t < CHUNK; ++t) {
        const float log_decay = activation.fused<QuickMath>(decays[t]).log_decay;
        decays[t] = of_gate.rows.has(t) ? log_decay : 0;
      }
    }
#pragma unroll
    for (int t = 0; t < CHUNK; ++t) decays[t] = gpu::Math<float>::exp(decays[t]);
  }

  /// A team asks L2 for the rows of every channel.
  __device__ static void prefetch_all(const Recurrence& p, Span steps, int head) {
    const auto ask = [&](Operand operand, DType dtype, Picks rows, int64_t at, int count) {
      if (!rows.has(own_lane() % CHUNK)) return;
      const char* first = p.in<char>(operand) + at * bytes_of(dtype);
      for (int byte = own_lane() / CHUNK * 64; byte < count * bytes_of(dtype); byte += 128)
        prefetch_line(first + byte);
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

}  // namespace flbench::linear_attention
