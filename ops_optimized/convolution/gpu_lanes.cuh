// SPDX-License-Identifier: Apache-2.0
// A GPU thread's access to the N channels of its strip, as sliding_window.h asks for it.
#pragma once

#include "ops_optimized/activation/silu_math.h"
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/convolution/sliding_window.h"

namespace flbench::convolution {

constexpr int THREADS = 128;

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

  struct alignas(N == 1 ? 4 : 16) V {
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

  __device__ static int stage(bool /*is_second*/) { return 0; }
  __device__ static void request(int /*stage*/, int /*slot*/, const T* /*source*/) {}
  __device__ static void commit() {}
  __device__ static void await() {}
  __device__ static Raw take(int /*stage*/, int /*slot*/, const T* source) { return load(source); }
  __device__ static Raw load(const T* source) { return Raw::load(source); }
  __device__ static V widen(const Raw& raw) {
    return of([&](int e) { return raw[e]; });
  }
  __device__ static V gather(const T* source, int stride) {
    return of([&](int e) { return float(source[e * stride]); });
  }
  __device__ static void store(const V& v, T* target) { Raw::round(v.values).store(target); }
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

/// The same, with the requests going by cp.async to the thread's own slots in shared memory. Loads
/// in flight then take no register.
template <class T, int N>
struct StagedLanes : Lanes<T, N> {
  using Word = std::conditional_t<N * sizeof(T) == sizeof(uint4), uint4, uint2>;

  __device__ static Word* stage(bool is_second) {
    __shared__ Word stages[2][2 * GROUP * THREADS];
    return stages[is_second] + threadIdx.x;
  }

  __device__ static void request(Word* stage, int slot, const T* source) {
    gpu::async_copy::start(stage + slot * THREADS, source);
  }
  __device__ static void commit() { gpu::async_copy::commit(); }
  __device__ static void await() { gpu::async_copy::wait<1>(); }
  __device__ static gpu::Pack<T, N> take(const Word* stage, int slot, const T* /*source*/) {
    return gpu::Pack<T, N>::load_shared(stage + slot * THREADS);
  }
};

}  // namespace flbench::convolution
