// SPDX-License-Identifier: Apache-2.0
// The causal convolution on a GPU. A thread has a strip of four channels.
//
// In the forward it has 8 or 16 rows, whose loads are all in flight together. The backward is close
// to its bound on instructions, so its rows are cut into as many runs as fill the card once. That
// keeps the halos and the partial gradients few.
#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"
#include "ops_optimized/convolution/gpu_lanes.cuh"
#include "ops_spec/convolution/offset_check.cuh"

namespace flbench::convolution {
namespace {

constexpr int STRIP = 4;
template <class T>
constexpr int FORWARD_RUN = 32 / sizeof(T);
constexpr int64_t SHORTEST_BACKWARD_RUN = 8;
/// A block of the backward has this many neighbouring strips, in each of several runs.
constexpr int BLOCK_STRIPS = 32, BLOCK_RUNS = THREADS / BLOCK_STRIPS;
/// The partial gradients that a thread of finish_backward loads together.
constexpr int IN_FLIGHT = 16;

struct Runs {
  int64_t count, length;
};

/// The threads after the strips' write the final states.
template <class T, int N, int WIDTH>
__global__ void __launch_bounds__(THREADS, sizeof(T) == 2 ? 5 : 4)
    forward(const Convolution<T> c, const Runs runs) {
  using OwnLanes = Lanes<T, N>;
  using OwnStrip = Strip<T, OwnLanes, WIDTH, false>;
  const int64_t thread = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  const int64_t strips = c.channels / N;
  const int64_t run = thread / strips, channel = thread % strips * N;
  if (run >= runs.count) {
    const int64_t sequence = run - runs.count;
    if (sequence >= c.sequences) return;
    if (channel == 0) check_offsets(c, sequence);
    if (c.final_state != nullptr) OwnStrip(c, channel, {}).write_final_state(c.sequence(sequence));
    return;
  }
  const int64_t first = run * runs.length, last = min(first + runs.length, c.rows);
  if (last - first < FORWARD_RUN<T>) return OwnStrip(c, channel, {}).run(first, last);
  const T* x = c.x + first * c.channels + channel;
  typename OwnLanes::Raw xs[WIDTH - 1 + FORWARD_RUN<T>] = {};
#pragma unroll
  for (int i = 1 - WIDTH; i < FORWARD_RUN<T>; ++i) {
    if (i >= 0 || run > 0) xs[i + WIDTH - 1] = OwnLanes::load(x + i * c.channels);
  }
  OwnStrip(c, channel, {}).run(first, xs);
}

template <class T, int N, int WIDTH>
__global__ void __launch_bounds__(THREADS) step_sequences(const Convolution<T> c) {
  const uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
  const auto strips = static_cast<uint32_t>(c.channels / N);
  if (thread / strips < c.rows)
    Strip<T, Lanes<T, N>, WIDTH, false>(c, thread % strips * N, {}).step(thread / strips);
}

/// As [rows of blocks, width + 1, channels]: the gradients of the taps, and then of the bias.
struct Partials {
  float* data;
  uint32_t down, across;  ///< The backward's blocks.
};

template <class T, int N, int WIDTH>
__global__ void __launch_bounds__(THREADS, 4)
    backward(const Convolution<T> c, int64_t run_length, const Partials partials) {
  using OwnLanes = std::conditional_t<N == 1, Lanes<T, N>, StagedLanes<T, N>>;
  __shared__ typename OwnLanes::V sums[WIDTH + 1][BLOCK_RUNS][BLOCK_STRIPS];
  gpu::launch_dependents();
  const uint32_t down = blockIdx.x / partials.across;
  const int run = threadIdx.x / BLOCK_STRIPS, strip = threadIdx.x % BLOCK_STRIPS;
  const int64_t channel = (int64_t{blockIdx.x % partials.across} * BLOCK_STRIPS + strip) * N;
  const bool is_inside = channel < c.channels;
  if (is_inside) {
    const int64_t first = (int64_t{down} * BLOCK_RUNS + run) * run_length;
    Strip<T, OwnLanes, WIDTH, true> own(c, channel, {});
    own.run(first, min(first + run_length, c.rows));
#pragma unroll
    for (int tap = 0; tap <= WIDTH; ++tap) sums[tap][run][strip] = own.sum(tap);
  }
  __syncthreads();
  for (int tap = run; is_inside && tap <= WIDTH; tap += BLOCK_RUNS) {
    auto total = sums[tap][0][strip];
#pragma unroll
    for (int other = 1; other < BLOCK_RUNS; ++other)
      total = OwnLanes::fma(sums[tap][other][strip], 1, total);
    Lanes<float, N>::Raw::round(total.values)
        .store(partials.data + (int64_t{down} * (WIDTH + 1) + tap) * c.channels + channel);
  }
}

/// The first `across` blocks for each tap sum its partial gradients, with `blockDim.y` threads to a
/// channel. The rest have a thread for each channel of each sequence.
template <class T>
__global__ void finish_backward(const Convolution<T> c, const Partials partials, uint32_t across) {
  const uint32_t tap = blockIdx.x / across;
  if (tap > c.width) {
    const int64_t thread =
        (blockIdx.x - (c.width + 1) * across) * THREADS + threadIdx.y * blockDim.x + threadIdx.x;
    gpu::grid_dependency_wait();
    if (thread >= c.sequences * c.channels) return;
    if (thread % c.channels == 0) check_offsets(c, thread / c.channels);
    return finish_sequence(c, thread / c.channels, thread % c.channels, Silu<T>{});
  }
  const int64_t channel = int64_t{blockIdx.x % across} * blockDim.x + threadIdx.x;
  const int64_t stride = (c.width + 1) * c.channels;
  const bool is_inside = channel < c.channels;
  const float* first = partials.data + threadIdx.y * stride + tap * c.channels + channel;
  gpu::grid_dependency_wait();
  float parts[IN_FLIGHT], own = 0;
#pragma unroll
  for (uint32_t n = 0; n < IN_FLIGHT; ++n) {
    const uint32_t later = n * blockDim.y;
    parts[n] = is_inside && threadIdx.y + later < partials.down ? first[later * stride] : 0;
  }
#pragma unroll
  for (const float part : parts) own += part;
  const float sum = gpu::ReduceAlongY().reduce<gpu::Sums<1>>({own, 0}).first;
  T* target = weight_gradient(c, tap, channel);
  if (is_inside && threadIdx.y == 0 && target != nullptr) *target = T(sum);
}

template <int N>
constexpr const char* NAME = N > 1 ? "sliding_window_packed" : "sliding_window";

template <class T, int N, int WIDTH>
KernelResult start_forward(const KernelCall& call, const Convolution<T>& c) {
  constexpr int STEPPED = N == 1 ? 1 : gpu::PACK_SIZE<T>;
  if (c.length == 1 && !c.offsets && c.state && c.final_state &&
      (N == 1 || gpu::misalignment(c.state) == 0) && c.rows * c.channels / STEPPED <= INT32_MAX) {
    return gpu::launch(call, "one_token", step_sequences<T, STEPPED, WIDTH>,
                       gpu::ceil_div(c.rows * c.channels / STEPPED, THREADS), THREADS, c);
  }
  // Sequences that are shorter than a run share no halo, so nothing is gained by joining them.
  const int64_t length = std::min<int64_t>(FORWARD_RUN<T>, c.length);
  const Runs runs{gpu::ceil_div(c.rows, length), length};
  const int64_t ends = c.offsets || c.final_state ? c.sequences : 0;
  return gpu::launch(call, NAME<N>, forward<T, N, WIDTH>,
                     gpu::ceil_div((runs.count + ends) * (c.channels / N), THREADS), THREADS, c,
                     runs);
}

template <class T, int N, int WIDTH>
KernelResult start_backward(const KernelCall& call, const Convolution<T>& c) {
  constexpr int MOST_SUMMING = THREADS / 8;
  constexpr auto kernel = backward<T, N, WIDTH>;
  const int64_t across = gpu::ceil_div(c.channels / N, BLOCK_STRIPS);
  const int resident = gpu::capacity(reinterpret_cast<const void*>(kernel), {THREADS});
  const int64_t wanted = std::clamp<int64_t>(resident / across, 1, MOST_SUMMING * IN_FLIGHT);
  const int64_t length = std::max(gpu::ceil_div(c.rows, wanted * BLOCK_RUNS),
                                  std::min(SHORTEST_BACKWARD_RUN, c.length));
  if (length > 1 << 30) return declined("it has too many rows");
  const int64_t down = gpu::ceil_div(c.rows, length * BLOCK_RUNS);
  const Partials partials{
      static_cast<float*>(call.workspace(down * (WIDTH + 1) * c.channels * sizeof(float))),
      static_cast<uint32_t>(down), static_cast<uint32_t>(across)};
  const KernelResult result =
      gpu::launch(call, NAME<N>, kernel, down * across, THREADS, c, length, partials);
  if (result.code != KernelResult::Ran) return result;
  const int summing = gpu::power_of_two_from(gpu::ceil_div(down, IN_FLIGHT), MOST_SUMMING);
  const int64_t of_tap = gpu::ceil_div(c.channels, THREADS / summing);
  const int64_t ends = c.offsets || c.dstate || c.dfinal ? c.sequences * c.channels : 0;
  return gpu::launch_shaped(call, NAME<N>, finish_backward<T>,
                            (WIDTH + 1) * of_tap + gpu::ceil_div(ends, THREADS),
                            {dim3(THREADS / summing, summing), 0, 1, gpu::has_clusters(call)}, c,
                            partials, static_cast<uint32_t>(of_tap));
}

template <class T, int N, int WIDTH, bool BACKWARD>
KernelResult start(const KernelCall& call, const Convolution<T>& c) {
  if constexpr (BACKWARD)
    return start_backward<T, N, WIDTH>(call, c);
  else
    return start_forward<T, N, WIDTH>(call, c);
}

template <bool BACKWARD>
KernelResult convolve(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Convolution<T> c(call);
    const bool is_packed = c.channels % gpu::PACK_SIZE<T> == 0 && gpu::misalignment(c.x) == 0 &&
                           gpu::misalignment(c.weight) == 0 && gpu::misalignment(c.dy) == 0 &&
                           gpu::misalignment(c.out) == 0 && gpu::misalignment(c.final_state) == 0;
    return dispatch_width(c.width, [&](auto width) {
      constexpr int WIDTH = decltype(width)::value;
      return is_packed ? start<T, STRIP, WIDTH, BACKWARD>(call, c)
                       : start<T, 1, WIDTH, BACKWARD>(call, c);
    });
  });
}

FLBENCH_KERNEL("causal_conv1d", FLBENCH_GPU_PLATFORM, "optimized", convolve<false>);
FLBENCH_KERNEL("causal_conv1d_backward", FLBENCH_GPU_PLATFORM, "optimized", convolve<true>);

}  // namespace
}  // namespace flbench::convolution
