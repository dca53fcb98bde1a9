// SPDX-License-Identifier: Apache-2.0
// The GPU skeleton of every elementwise operator. An operator supplies its mathematics:
//
//   template <class Math> struct Op {
//     static constexpr int INPUTS = ..., OUTPUTS = ...;
//     void operator()(const Math::Value* in, Math::Value* out) const;
//   };
//
// Outputs are contiguous. Inputs are read 16 bytes at a time when they are contiguous too, or when
// their innermost dimension is contiguous or broadcast; otherwise one element at a time.
#pragma once

#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/strides.cuh"

namespace flbench::gpu {
namespace elementwise_detail {

/// Small blocks with one pack per thread stream memory most evenly: on an H200, 128 threads with
/// one pack each match a copy, and 256 with two are 3% slower.
constexpr int THREADS = 128;
/// Accesses per input that a thread starts before it uses the first.
template <int N>
constexpr int UNROLL = N == 1 ? 8 : 1;

/// Contiguous inputs: an element's offset is its index.
template <int INPUTS>
struct Dense {
  __device__ void locate(int64_t index, int64_t (&offsets)[INPUTS]) const {
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) offsets[i] = index;
  }
  __device__ bool is_broadcast(int /*input*/) const { return false; }
};

template <class T, class Op>
struct Operands {
  const T* in[Op::INPUTS];
  T* out[Op::OUTPUTS];
  int64_t count;
  bool is_streaming;
};

template <int N, class T, class Op, class Layout>
__device__ void load(const Operands<T, Op>& operands, const Layout& layout, int64_t index,
                     Pack<T, N> (&packs)[Op::INPUTS]) {
  int64_t offsets[Op::INPUTS];
  layout.locate(index, offsets);
  const CacheHint hint(operands.is_streaming);
#pragma unroll
  for (int i = 0; i < Op::INPUTS; ++i) {
    const T* source = operands.in[i] + offsets[i];
    packs[i] = N > 1 && layout.is_broadcast(i) ? Pack<T, N>::gather([=](int) { return *source; })
                                               : Pack<T, N>::load(source, hint);
  }
}

template <int N, class T, class Op>
__device__ void compute_and_store(const Operands<T, Op>& operands, int64_t index,
                                  const Pack<T, N> (&packs)[Op::INPUTS]) {
  float results[Op::OUTPUTS][N];
#pragma unroll
  for (int e = 0; e < N; ++e) {
    float in[Op::INPUTS];
    float out[Op::OUTPUTS];
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) in[i] = packs[i][e];
    Op{}(in, out);
#pragma unroll
    for (int o = 0; o < Op::OUTPUTS; ++o) results[o][e] = out[o];
  }
#pragma unroll
  for (int o = 0; o < Op::OUTPUTS; ++o)
    Pack<T, N>::round(results[o]).store(operands.out[o] + index);
}

template <int N, class T, class Op, class Layout>
__global__ void __launch_bounds__(THREADS)
    elementwise_kernel(Operands<T, Op> operands, Layout layout) {
  const int64_t first = (int64_t{blockIdx.x} * THREADS * UNROLL<N> + threadIdx.x) * N;
  const int64_t packed = operands.count / N * N;
  Pack<T, N> packs[UNROLL<N>][Op::INPUTS];
#pragma unroll
  for (int u = 0; u < UNROLL<N>; ++u) {
    const int64_t index = first + u * THREADS * N;
    if (index < packed) load(operands, layout, index, packs[u]);
  }
#pragma unroll
  for (int u = 0; u < UNROLL<N>; ++u) {
    const int64_t index = first + u * THREADS * N;
    if (index < packed) compute_and_store(operands, index, packs[u]);
  }
  if (N > 1 && blockIdx.x == 0 && packed + threadIdx.x < operands.count) {
    Pack<T, 1> leftover[Op::INPUTS];
    load(operands, layout, packed + threadIdx.x, leftover);
    compute_and_store(operands, packed + threadIdx.x, leftover);
  }
}

template <int N, class T, class Op, class Layout>
KernelResult start(const KernelCall& call, const char* name, const Layout& layout) {
  Operands<T, Op> operands{};
  for (int i = 0; i < Op::INPUTS; ++i) operands.in[i] = call.inputs[i].as<T>();
  for (int o = 0; o < Op::OUTPUTS; ++o) operands.out[o] = call.outputs[o].as<T>();
  operands.count = call.outputs[0].numel();
  operands.is_streaming = streams_past_cache(call, operands.count * Op::INPUTS * sizeof(T));
  return launch(call, name, elementwise_kernel<N, T, Op, Layout>,
                ceil_div(operands.count, THREADS * UNROLL<N> * N), THREADS, operands, layout);
}

}  // namespace elementwise_detail

template <template <class> class Operator>
KernelResult elementwise(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using namespace elementwise_detail;
    using T = typename decltype(tag)::Type;
    using Op = Operator<Math<T>>;
    constexpr int N = PACK_SIZE<T>;
    const bool aligned =
        call.all_operands([](const TensorView& view) { return misalignment(view.as<T>()) == 0; });
    if (aligned && call.is_contiguous()) {
      return start<N, T, Op>(call, "elementwise_packed", Dense<Op::INPUTS>{});
    }
    const Strided<Op::INPUTS> layout(call, call.outputs[0].rank);
    if (!layout.is_exact(call.outputs[0].numel())) return declined("too many strided elements");
    if (aligned && layout.holds_packs(N)) {
      return start<N, T, Op>(call, "elementwise_packed_rows", layout);
    }
    return start<1, T, Op>(call, "elementwise_strided", layout);
  });
}

}  // namespace flbench::gpu
