// SPDX-License-Identifier: Apache-2.0
// The causal convolution on a CPU. A strip is one vector of channels over a short run of rows, so
// that the cache lines and pages which neighbouring strips share are still at hand.
#include <ATen/Parallel.h>

#include "ops_optimized/activation/silu_math.h"
#include "ops_optimized/common/cpu/memory.h"
#include "ops_optimized/convolution/sliding_window.h"

namespace flbench::convolution {
namespace {

using cpu::Floats;
using Math = cpu::Math<float>;

constexpr int64_t RUN = 64;

template <class T>
struct Lanes {
  using V = Floats;
  using Raw = Floats;

  FLBENCH_INLINE V load(const T* source) const {
    return count == V::SIZE ? cpu::load(source) : gather(source, 1);
  }
  FLBENCH_INLINE static int stage(bool /*is_second*/) { return 0; }
  FLBENCH_INLINE static void request(int /*stage*/, int /*slot*/, const T* source) {
    __builtin_prefetch(source);
  }
  FLBENCH_INLINE static void commit() {}
  FLBENCH_INLINE static void await() {}
  FLBENCH_INLINE V take(int /*stage*/, int /*slot*/, const T* source) const { return load(source); }
  FLBENCH_INLINE static V widen(const Raw& raw) { return raw; }
  V gather(const T* source, int stride) const { return cpu::load_some(source, count, stride, 0); }
  FLBENCH_INLINE void store(const V& v, T* target) const {
    count == V::SIZE ? cpu::store(v, target) : cpu::store_some(v, target, count);
  }
  template <int WIDTH>
  void load_taps(const T* source, V (&taps)[WIDTH]) const {
    for (int tap = 0; tap < WIDTH; ++tap) taps[tap] = gather(source + tap, WIDTH);
  }
  FLBENCH_INLINE static V fma(const V& a, const V& b, const V& c) { return Math::fma(a, b, c); }
  FLBENCH_INLINE static V silu(const V& x) {
    V out;
    silu::Forward<Math>{}(&x, &out);
    return out;
  }
  FLBENCH_INLINE static V silu_backward(const V& dy, const V& x) {
    const V in[] = {dy, x};
    V out;
    silu::Backward<Math>{}(in, &out);
    return out;
  }

  int64_t count;
};

template <class Body>
void in_parallel(int64_t count, int64_t elements, Body body) {
  at::parallel_for(0, count, cpu::rows_worth_a_thread(elements), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <class T, int WIDTH, bool BACKWARD>
KernelResult start(const KernelCall& call, const Convolution<T>& c) {
  const int64_t strips = (c.channels + Floats::SIZE - 1) / Floats::SIZE;
  const int64_t runs = (c.rows + RUN - 1) / RUN;
  const int64_t sums = (WIDTH + 1) * c.channels;
  auto* partial =
      BACKWARD ? static_cast<float*>(call.workspace(runs * sums * sizeof(float))) : nullptr;
  in_parallel(runs * strips, std::min(RUN, c.rows) * Floats::SIZE, [&](int64_t i) {
    const int64_t run = i / strips;
    const int64_t channel = i % strips * Floats::SIZE;
    const int64_t count = std::min(Floats::SIZE, c.channels - channel);
    Strip<T, Lanes<T>, WIDTH, BACKWARD> strip(c, channel, {count});
    strip.run(run * RUN, std::min((run + 1) * RUN, c.rows));
    for (int tap = 0; BACKWARD && tap <= WIDTH; ++tap) {
      cpu::store_some(cpu::relaned<T, float>(strip.sum(tap)),
                      partial + run * sums + tap * c.channels + channel, count);
    }
  });
  in_parallel(BACKWARD ? sums : 0, runs, [&](int64_t i) {
    float sum = 0;
    for (int64_t run = 0; run < runs; ++run) sum += partial[run * sums + i];
    if (T* target = weight_gradient(c, i / c.channels, i % c.channels)) *target = T(sum);
  });
  if (c.final_state != nullptr || c.dstate != nullptr || c.dfinal != nullptr) {
    const auto slope = [](float x) { return Math::first(Lanes<T>::silu_backward(1, x)); };
    in_parallel(c.sequences * c.channels, WIDTH,
                [&](int64_t i) { finish_sequence(c, i / c.channels, i % c.channels, slope); });
  }
  return ran("sliding_window_" FLBENCH_ISA);
}

template <bool BACKWARD>
KernelResult convolve(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Convolution<T> c(call);
    return dispatch_width(
        c.width, [&](auto width) { return start<T, decltype(width)::value, BACKWARD>(call, c); });
  });
}

FLBENCH_CPU_KERNEL("causal_conv1d", convolve<false>);
FLBENCH_CPU_KERNEL("causal_conv1d_backward", convolve<true>);

}  // namespace
}  // namespace flbench::convolution
