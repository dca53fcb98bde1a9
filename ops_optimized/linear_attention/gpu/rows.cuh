// SPDX-License-Identifier: Apache-2.0
// Moves a chunk's rows of the operands between global memory and registers.
#pragma once

#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/linear_attention/gpu/chunk_fragments.cuh"

namespace flbench::linear_attention {

using Any = AnyFloat<__half, __nv_bfloat16>;

__device__ inline int bytes_of(DType dtype) {
  return dtype == DType::F32 ? 4 : 2;
}

/// Which of a chunk's steps have a row of some operand. Those rows are consecutive.
struct StepMask {
  static constexpr unsigned ALL = (1U << CHUNK) - 1;

  __device__ static StepMask every(Span steps) {
    return {static_cast<int>(steps.first), (1U << steps.count) - 1};
  }
  __device__ static StepMask queries(const Recurrence& p, Span steps) {
    return in_phase(steps, p.repeats, p.repeats - 1);
  }
  __device__ static StepMask gates(const Recurrence& p, Span steps) {
    return p.has(GATE) ? in_phase(steps, p.repeats, 0) : StepMask{0, 0};
  }

  __device__ static StepMask in_phase(Span steps, unsigned repeats, unsigned phase) {
    if (repeats == 1) return every(steps);
    const auto first = static_cast<unsigned>(steps.first);
    const unsigned token = (first + repeats - 1 - phase) / repeats;
    StepMask steps_with_rows{static_cast<int>(token), 0};
    for (int t = token * repeats + phase - first; t < steps.count; t += repeats)
      steps_with_rows.mask |= 1U << t;
    return steps_with_rows;
  }

  __device__ bool has(int step) const { return (mask >> step & 1) != 0; }
  __device__ int row(int step) const { return first + __popc(mask & ((1U << step) - 1)); }
  __device__ StepMask only_if(bool holds) const { return {first, holds ? mask : 0}; }

  int first;
  unsigned mask;
};

/// One channel of an operand, in a chunk.
struct ChannelView {
  __device__ static ChannelView of_keys(const Recurrence& p, StepMask rows, int head, int channel) {
    return {rows.only_if(channel < p.width), p.key_at(rows.first, head) + channel,
            p.key_heads * p.width};
  }
  __device__ static ChannelView of_probes(const Recurrence& p, StepMask rows, int head,
                                          int channel) {
    return {rows.only_if(channel < p.width), p.probe_at(rows.first, head) + channel,
            p.heads * p.width};
  }
  __device__ static ChannelView of_gates(const Recurrence& p, StepMask rows, int head,
                                         int channel) {
    return {rows.only_if(channel < p.width), p.gate_at(rows.first, head, channel),
            p.heads * p.gate_width};
  }

  /// Calls `visit(step, element)` for each step that has one.
  template <class T, class Visit>
  __device__ void each(T* data, Visit visit) const {
    T* element = data + first;
    if (rows.mask == StepMask::ALL) {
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
      const __nv_bfloat16 bf16(values[t]);
      uint16_t both[2];
      memcpy(both, &half, 2);
      memcpy(both + 1, &bf16, 2);
      element = dtype == DType::F16 ? both[0] : both[1];
    });
  }

  StepMask rows;
  int64_t first;
  int stride;
};

/// An element's bits as they lie in memory. Nothing waits for the load until they are converted, so
/// many loads can be in flight at once.
struct RawElement {
  __device__ static RawElement of(const uint32_t* element) { return {__ldg(element)}; }

  __device__ static RawElement of(const uint16_t* element) {
#if FLBENCH_GPU_PTX
    // The compiler would wait for two of 16 bits, to put them in one register.
    uint32_t bits;
    asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(bits) : "l"(element));
    return {bits};
#else
    return {__ldg(element)};
#endif
  }

  __device__ static RawElement of(const void* data, DType dtype, int64_t at) {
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

/// A ChannelView's raw elements. An absent one is 0.
class RawChannel {
 public:
  __device__ RawChannel(const void* data, DType dtype, const ChannelView& view) : dtype_(dtype) {
    const auto take = [&](int t, auto& element) { elements_[t] = RawElement::of(&element); };
    if (dtype == DType::F32) {
      view.each(static_cast<const uint32_t*>(data), take);
    } else {
      view.each(static_cast<const uint16_t*>(data), take);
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
  RawElement elements_[CHUNK];
  DType dtype_;
};

/// A gate's activation to about 20 bits, in a few instructions.
struct FastMath {
  __device__ static float exp(float x) { return gpu::Math<float>::exp(x); }
  __device__ static float reciprocal(float x) { return gpu::Math<float>::reciprocal(x); }

  /// For x from 0 to 1, by the series of the inverse hyperbolic tangent.
  __device__ static float log1p(float x) {
    const float z = x * reciprocal(2 + x);
    const float s = z * z;
    return z * (2 + s * (2.F / 3 + s * (2.F / 5 + s * (2.F / 7 + s * (2.F / 9 + s * (2.F / 11))))));
  }
};

/// One channel of a chunk's vectors, as given.
template <class Mma, class Rules>
struct Channel {
  __device__ Channel(const Recurrence& p, Span steps, int head, int channel) {
    const StepMask every = StepMask::every(steps);
    const ChannelView of_gate = ChannelView::of_gates(p, StepMask::gates(p, steps), head, channel);
    const ChannelView of_probe =
        ChannelView::of_probes(p, every.only_if(Rules::HAS_DIRECT), head, channel);
    const RawChannel gates(p.inputs[GATE], p.gate_dtype, of_gate);
    const RawChannel queries(p.inputs[QUERY], operand_dtype<Mma>(p),
                             ChannelView::of_keys(p, StepMask::queries(p, steps), head, channel));
    const RawChannel keys(p.inputs[KEY], operand_dtype<Mma>(p),
                          ChannelView::of_keys(p, every, head, channel));
    if constexpr (Rules::HAS_DIRECT) {
      const RawChannel probes(p.inputs[PROBE], operand_dtype<Mma>(p), of_probe);
      const RawChannel writers(p.inputs[WRITER], operand_dtype<Mma>(p), of_probe);
      probes.convert(vectors[PROBES]);
      writers.convert(vectors[SOLVED]);
      keys.convert(vectors[DIRECT]);
    } else {
      keys.convert(vectors[PROBES]);
      keys.convert(vectors[SOLVED]);
    }
    queries.convert(vectors[QUERIES]);
    gates.convert(decays);
    if (p.has(LOG_RATE) && of_gate.rows.mask != 0) {
      const auto activation = p.activation(head, channel);
#pragma unroll
      for (int t = 0; t < CHUNK; ++t) {
        const float log_decay = activation.fused<FastMath>(decays[t]).log_decay;
        decays[t] = of_gate.rows.has(t) ? log_decay : 0;
      }
    }
#pragma unroll
    for (int t = 0; t < CHUNK; ++t) decays[t] = gpu::Math<float>::exp(decays[t]);
  }

  /// A warp prefetches the rows of every channel into L2.
  __device__ static void prefetch_all(const Recurrence& p, Span steps, int head) {
    const auto prefetch = [&](Operand operand, DType dtype, StepMask rows, int64_t at, int count) {
      if (!rows.has(lane() % CHUNK)) return;
      const char* first = p.in<char>(operand) + at * bytes_of(dtype);
      for (int byte = lane() / CHUNK * 64; byte < count * bytes_of(dtype); byte += 128)
        gpu::prefetch(first + byte);
    };
    const int step = lane() % CHUNK;
    const StepMask every = StepMask::every(steps);
    const StepMask queries = StepMask::queries(p, steps);
    const StepMask gates = StepMask::gates(p, steps);
    prefetch(GATE, p.gate_dtype, gates, p.gate_at(gates.row(step), head, 0), p.gate_width);
    prefetch(QUERY, p.dtype, queries, p.key_at(queries.row(step), head), p.width);
    prefetch(KEY, p.dtype, every, p.key_at(every.row(step), head), p.width);
    if constexpr (Rules::HAS_DIRECT) {
      prefetch(PROBE, p.dtype, every, p.probe_at(every.row(step), head), p.width);
      prefetch(WRITER, p.dtype, every, p.probe_at(every.row(step), head), p.width);
    }
  }

  float vectors[ROLES][CHUNK];
  float decays[CHUNK];
};

}  // namespace flbench::linear_attention
