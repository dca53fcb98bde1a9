// SPDX-License-Identifier: Apache-2.0
// The CPU skeleton of every elementwise operator. It takes the same operators as the GPU's
// (gpu/elementwise.cuh). Each thread computes its range of the output in runs along the innermost
// dimension, a Floats at a time.
#pragma once

#include <ATen/Parallel.h>

#include "ops_optimized/common/cpu/memory.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {
namespace elementwise_detail {

/// A range of elements in which each input has one stride, and the outputs are contiguous.
template <class T, class Op>
struct Run {
  const T* in[Op::INPUTS];
  int64_t strides[Op::INPUTS];
  T* out[Op::OUTPUTS];
  int64_t count;

  Run(const KernelCall& call, int64_t first, int64_t end) {
    const int last_dim = call.outputs[0].rank - 1;
    const int64_t width = call.outputs[0].sizes[last_dim];
    count = std::min(end - first, width - first % width);
    for (int i = 0; i < Op::INPUTS; ++i) {
      in[i] = call.inputs[i].as<T>() + call.inputs[i].offset(first);
      strides[i] = call.inputs[i].strides[last_dim];
    }
    for (int o = 0; o < Op::OUTPUTS; ++o) out[o] = call.outputs[o].as<T>() + first;
  }

  [[gnu::flatten]] int64_t compute_contiguous(bool bypass_cache) const {
    const Run run = *this;  // the stores could alias members, for all the compiler knows
    int64_t at = 0;
    for (; at + Floats::SIZE <= run.count; at += Floats::SIZE) {
      Floats inputs[Op::INPUTS];
      Floats outputs[Op::OUTPUTS];
#pragma GCC unroll 4
      for (int i = 0; i < Op::INPUTS; ++i) {
        prefetch(run.in[i] + at + PREFETCH_BYTES / sizeof(T));
        inputs[i] = cpu::load(run.in[i] + at);
      }
      Op{}(inputs, outputs);
#pragma GCC unroll 4
      for (int o = 0; o < Op::OUTPUTS; ++o) store(outputs[o], run.out[o] + at, bypass_cache);
    }
    return at;
  }

  [[gnu::flatten]] void compute_any(int64_t at) const {
    for (; at < count; at += Floats::SIZE) {
      const int64_t some = std::min(Floats::SIZE, count - at);
      Floats inputs[Op::INPUTS];
      Floats outputs[Op::OUTPUTS];
      for (int i = 0; i < Op::INPUTS; ++i) {
        if (strides[i] == 0) {
          inputs[i] = static_cast<float>(*in[i]);
        } else if (strides[i] == 1 && some == Floats::SIZE) {
          inputs[i] = cpu::load(in[i] + at);
        } else {
          inputs[i] = load_some(in[i] + at * strides[i], some, strides[i], 0);
        }
      }
      Op{}(inputs, outputs);
      for (int o = 0; o < Op::OUTPUTS; ++o) {
        some == Floats::SIZE ? store(outputs[o], out[o] + at)
                             : store_some(outputs[o], out[o] + at, some);
      }
    }
  }

  void compute(bool bypass_cache) const {
    for (T* target : out) bypass_cache &= is_line_aligned(target);
    const bool contiguous =
        std::all_of(strides, strides + Op::INPUTS, [](int64_t stride) { return stride == 1; });
    compute_any(contiguous ? compute_contiguous(bypass_cache) : 0);
  }
};

}  // namespace elementwise_detail

template <template <class> class Operator>
KernelResult elementwise(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const int64_t count = call.outputs[0].numel();
    const bool bypass_cache =
        overflows_cache(call, count * sizeof(T) * (call.input_count + call.output_count));
    // Threads divide the work in whole cache lines.
    const int64_t chunks = (count + CACHE_LINE - 1) / CACHE_LINE;
    at::parallel_for(0, chunks, ELEMENTS_WORTH_A_THREAD / CACHE_LINE,
                     [&](int64_t from, int64_t to) {
                       const int64_t end = std::min(count, to * CACHE_LINE);
                       for (int64_t first = from * CACHE_LINE; first < end;) {
                         const elementwise_detail::Run<T, Operator<Math<T>>> run(call, first, end);
                         run.compute(bypass_cache);
                         first += run.count;
                       }
                       if (bypass_cache) finish_bypassing();
                     });
    return ran("elementwise_" FLBENCH_ISA);
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu
