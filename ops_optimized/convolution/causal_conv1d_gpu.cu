// SPDX-License-Identifier: Apache-2.0
// The causal convolution on a GPU. A thread has a strip of 16 bytes of channels. The rows are cut
// into as many runs as fill the card once, which keeps the halos and the partial gradients few.
#include <algorithm>

#include "ops_optimized/activation/silu_math.h"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"
#include "ops_optimized/convolution/sliding_window.h"
#include "ops_spec/convolution/offset_check.cuh"

namespace flbench::convolution {
namespace {

constexpr int THREADS = 128;
constexpr int64_t SHORTEST_RUN = 8;
constexpr int64_t MOST_BACKWARD_RUNS = 512;

/// In 16-bit types the kernel is close to its bound on instructions. There it takes the plain
/// formulas, which need no clamp, since a GPU's exp2 and reciprocal saturate.
template <class T>
struct Silu {
  using Math = gpu::Math<T>;

  __device__ static float sigmoid(float x) { return Math::reciprocal(1 + Math::exp(-x)); }

  __device__ static float of(float x) {
    if constexpr (sizeof(T) == 2) return x * sigmoid(x);
    float out;
    silu::Forward<Math>{}(&x, &out);
    return out;
  }

  /// The slope, times dy.
  __device__ float operator()(float x, float dy = 1) const {
    if constexpr (sizeof(T) == 2) {
      const float share = sigmoid(x);
      return dy * fmaf(share, fmaf(-share, x, x), share);
    }
    const float in[] = {dy, x};
    float out;
    silu::Backward<Math>{}(in, &out);
    return out;
  }
};

template <class T, int N>
struct Lanes {
  using Raw = gpu::Pack<T, N>;

  struct V {
    V() = default;
    __device__ V(float all) : V(of([all](int) { return all; })) {}

    float values[N];
  };

  template <class Element>
  __device__ static V of(Element element) {
    V v;
#pragma unroll
    for (int e = 0; e < N; ++e) v.values[e] = element(e);
    return v;
  }

  __device__ static void prefetch(const T* source) { gpu::prefetch(source); }
  __device__ static Raw load(const T* source) { return Raw::load(source); }
  __device__ static V widen(const Raw& raw) {
    return of([&](int e) { return raw[e]; });
  }
  __device__ static V gather(const T* source, int stride) {
    return of([&](int e) { return float(source[e * stride]); });
  }
  __device__ static void store(const V& v, T* target) { Raw::round(v.values).store(target); }
  __device__ static void store_f32(const V& v, float* target) {
    constexpr int PART = N == 1 ? 1 : gpu::PACK_SIZE<float>;
#pragma unroll
    for (int first = 0; first < N; first += PART)
      gpu::Pack<float, PART>::gather([&](int e) {
        return v.values[first + e];
      }).store(target + first);
  }
  template <int WIDTH>
  __device__ static void load_taps(const T* source, V (&taps)[WIDTH]) {
#pragma unroll
    for (int part = 0; part < WIDTH; ++part) {
      const Raw raw = load(source + part * N);
#pragma unroll
      for (int e = 0; e < N; ++e)
        taps[(part * N + e) % WIDTH].values[(part * N + e) / WIDTH] = raw[e];
    }
  }
  template <int WIDTH>
  __device__ static void store_taps(const V (&taps)[WIDTH], T* target) {
#pragma unroll
    for (int part = 0; part < WIDTH; ++part) {
      const int first = part * N;
      store(of([&](int e) { return taps[(first + e) % WIDTH].values[(first + e) / WIDTH]; }),
            target + first);
    }
  }
  __device__ static V fma(const V& a, const V& b, const V& c) {
    return of([&](int e) { return fmaf(a.values[e], b.values[e], c.values[e]); });
  }
  __device__ static V silu(const V& x) {
    return of([&](int e) { return Silu<T>::of(x.values[e]); });
  }
  __device__ static V silu_backward(const V& dy, const V& x) {
    return of([&](int e) { return Silu<T>{}(x.values[e], dy.values[e]); });
  }
};

struct Runs {
  int64_t count, length;
  float* partial;
};

/// A thread for each channel of each sequence.
template <class T>
__device__ void finish_sequences(const Convolution<T>& c, int64_t thread) {
  if (thread >= c.sequences * c.channels) return;
  if (thread % c.channels == 0) check_offsets(c, thread / c.channels);
  finish_sequence(c, thread / c.channels, thread % c.channels, Silu<T>{});
}

/// In the forward, the threads after the strips' write the final states.
template <class T, int N, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS, BACKWARD ? 2 : 4)
    slide_windows(const Convolution<T> c, const Runs runs) {
  const int64_t thread = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  const int64_t strips = c.channels / N;
  const int64_t run = thread / strips;
  const int64_t channel = thread % strips * N;
  using OwnStrip = Strip<T, Lanes<T, N>, WIDTH, BACKWARD>;
  if (run >= runs.count) {
    const int64_t sequence = run - runs.count;
    if (BACKWARD || sequence >= c.sequences) return;
    if (channel == 0) check_offsets(c, sequence);
    if (c.final_state != nullptr) OwnStrip(c, channel, {}).write_final_state(c.sequence(sequence));
    return;
  }
  if constexpr (BACKWARD) gpu::launch_dependents();
  OwnStrip strip(c, channel, {});
  const int64_t last = (run + 1) * runs.length;
  strip.run(run * runs.length, last < c.rows ? last : c.rows);
  if constexpr (BACKWARD) strip.store_sums(runs.partial + run * (WIDTH + 1) * c.channels);
}

template <class T, int N, int WIDTH>
__global__ void __launch_bounds__(THREADS) step_sequences(const Convolution<T> c) {
  const uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
  const auto strips = static_cast<uint32_t>(c.channels / N);
  if (thread / strips < c.rows)
    Strip<T, Lanes<T, N>, WIDTH, false>(c, thread % strips * N, {}).step(thread / strips);
}

/// The first blocks sum the weights' partial gradients, with `blockDim.y` threads to each.
template <class T>
__global__ void finish_backward(const Convolution<T> c, const Runs runs, int64_t summing_blocks) {
  gpu::grid_dependency_wait();
  if (blockIdx.x >= summing_blocks) {
    return finish_sequences(
        c, (blockIdx.x - summing_blocks) * THREADS + threadIdx.y * blockDim.x + threadIdx.x);
  }
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const bool is_inside = i < (c.width + 1) * c.channels;
  const float own =
      is_inside ? sum_of_runs(c, runs.partial, runs.count, i, threadIdx.y, blockDim.y) : 0;
  const float sum = gpu::ReduceAlongY().reduce<gpu::Sums<1>>({own, 0}).first;
  if (is_inside && threadIdx.y == 0) store_weight_gradient(c, i, sum);
}

template <class T, int N, int WIDTH, bool BACKWARD>
KernelResult start(const KernelCall& call, const Convolution<T>& c) {
  constexpr auto kernel = slide_windows<T, N, WIDTH, BACKWARD>;
  const char* name = N > 1 ? "sliding_window_packed" : "sliding_window";
  const int64_t strips = c.channels / N;
  if (!BACKWARD && c.length == 1 && !c.offsets && c.state && c.final_state &&
      (N == 1 || gpu::misalignment(c.state) == 0) && c.rows * strips <= INT32_MAX) {
    return gpu::launch(call, "one_token", step_sequences<T, N, WIDTH>,
                       gpu::ceil_div(c.rows * strips, THREADS), THREADS, c);
  }
  const int64_t resident =
      int64_t{gpu::capacity(reinterpret_cast<const void*>(kernel), {THREADS})} * THREADS;
  const int64_t wanted =
      std::clamp<int64_t>(resident / strips, 1, BACKWARD ? MOST_BACKWARD_RUNS : c.rows);
  // Sequences that are shorter than a run share no halo, so nothing is gained by joining them.
  const int64_t length =
      std::clamp<int64_t>(gpu::ceil_div(c.rows, wanted), std::min(SHORTEST_RUN, c.length), 1 << 30);
  Runs runs{gpu::ceil_div(c.rows, length), length, nullptr};
  const bool has_ends = c.offsets || c.final_state || c.dstate || c.dfinal;
  const int64_t ends = has_ends ? c.sequences * c.channels : 0;
  const int64_t sums = (WIDTH + 1) * c.channels;
  if (BACKWARD)
    runs.partial = static_cast<float*>(call.workspace(runs.count * sums * sizeof(float)));
  const int64_t threads = runs.count * strips + (BACKWARD ? 0 : ends / N);
  const KernelResult result =
      gpu::launch(call, name, kernel, gpu::ceil_div(threads, THREADS), THREADS, c, runs);
  if (!BACKWARD || result.code != KernelResult::Ran) return result;
  // So that each thread's loads are in flight together.
  const int down = gpu::power_of_two_from(gpu::ceil_div(runs.count, 16), THREADS / 8);
  const int64_t summing_blocks = gpu::ceil_div(sums, THREADS / down);
  return gpu::launch_shaped(
      call, name, finish_backward<T>, summing_blocks + gpu::ceil_div(ends, THREADS),
      {dim3(THREADS / down, down), 0, 1, gpu::has_clusters(call)}, c, runs, summing_blocks);
}

template <bool BACKWARD>
KernelResult convolve(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    constexpr int N = gpu::PACK_SIZE<T>;
    const Convolution<T> c(call);
    const bool is_packed = c.channels % N == 0 && gpu::misalignment(c.x) == 0 &&
                           gpu::misalignment(c.weight) == 0 && gpu::misalignment(c.dy) == 0 &&
                           gpu::misalignment(c.out) == 0 && gpu::misalignment(c.final_state) == 0;
    return dispatch_width(c.width, [&](auto width) {
      constexpr int WIDTH = decltype(width)::value;
      return is_packed ? start<T, N, WIDTH, BACKWARD>(call, c)
                       : start<T, 1, WIDTH, BACKWARD>(call, c);
    });
  });
}

FLBENCH_KERNEL("causal_conv1d", FLBENCH_GPU_PLATFORM, "optimized", convolve<false>);
FLBENCH_KERNEL("causal_conv1d_backward", FLBENCH_GPU_PLATFORM, "optimized", convolve<true>);

}  // namespace
}  // namespace flbench::convolution
