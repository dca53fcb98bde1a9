// SPDX-License-Identifier: Apache-2.0
// Rotary position embedding on a CPU. The bound is memory. PyTorch writes four intermediate
// tensors; here both halves of a head are read and written once, a vector at a time.
#include <ATen/Parallel.h>

#include "ops_optimized/common/cpu/memory.h"
#include "ops_optimized/rope/rope_math.h"

namespace flbench::rope {
namespace {

using cpu::Floats;

constexpr int INPUTS = 3;  // x, cos, sin

template <class T, bool BACKWARD, bool WHOLE>
FLBENCH_INLINE void rotate_some(const T* const* in, T* out, int64_t at, int64_t half,
                                bool bypass_cache) {
  const auto load = [&](const T* source) {
    return WHOLE ? cpu::load(source + at) : cpu::load_some(source + at, half - at, 1, 0);
  };
  const auto store = [&](const Floats& values, T* target) {
    WHOLE ? cpu::store(values, target + at, bypass_cache)
          : cpu::store_some(values, target + at, half - at);
  };
  const auto pair = [&](int i) { return Pair<Floats>{load(in[i]), load(in[i] + half)}; };
  const Pair<Floats> result = rotate<cpu::Math<T>, BACKWARD>(pair(0), pair(1), pair(2));
  store(result.first, out);
  store(result.second, out + half);
}

template <class T, bool BACKWARD>
[[gnu::flatten]] void rotate_rows(const KernelCall& call, int64_t first, int64_t end) {
  const TensorView& y = call.outputs[0];
  const int last = y.rank - 1;
  const int64_t width = y.sizes[last];
  const int64_t half = call.inputs[1].sizes[last] / 2;
  const bool bypass_cache = cpu::overflows_cache(call, 2 * y.numel() * sizeof(T)) &&
                            cpu::is_line_aligned(y.data) && 2 * half == width &&
                            half % Floats::SIZE == 0;
  const T* in[INPUTS] = {};
  for (int64_t row = first, left = 0; row < end; ++row, --left) {
    // Only the start of a run along the innermost dimension of rows takes divisions.
    for (int i = 0; i < INPUTS; ++i) {
      const TensorView& view = call.inputs[i];
      in[i] = left > 0 ? in[i] + view.strides[last - 1]
                       : view.as<T>() + view.offset(row * view.sizes[last]);
    }
    if (left == 0) left = y.sizes[last - 1] - row % y.sizes[last - 1];
    T* out = y.as<T>() + row * width;
    int64_t at = 0;
    for (; at + Floats::SIZE <= half; at += Floats::SIZE) {
      cpu::prefetch(in[0] + at + cpu::PREFETCH_BYTES / sizeof(T));
      cpu::prefetch(in[0] + at + half + cpu::PREFETCH_BYTES / sizeof(T));
      rotate_some<T, BACKWARD, true>(in, out, at, half, bypass_cache);
    }
    if (at < half) rotate_some<T, BACKWARD, false>(in, out, at, half, false);
    std::copy(in[0] + 2 * half, in[0] + width, out + 2 * half);
  }
  if (bypass_cache) cpu::finish_bypassing();
}

template <bool BACKWARD>
KernelResult start(const KernelCall& call) {
  return cpu::dispatch_float(call, [&](auto tag) {
    const TensorView& y = call.outputs[0];
    const int64_t width = y.sizes[y.rank - 1];
    at::parallel_for(0, y.numel() / width, cpu::rows_worth_a_thread(width),
                     [&](int64_t first, int64_t end) {
                       rotate_rows<typename decltype(tag)::Type, BACKWARD>(call, first, end);
                     });
    return ran("pairs_" FLBENCH_ISA);
  });
}

FLBENCH_CPU_KERNEL("rope", start<false>);
FLBENCH_CPU_KERNEL("rope_backward", start<true>);

}  // namespace
}  // namespace flbench::rope
