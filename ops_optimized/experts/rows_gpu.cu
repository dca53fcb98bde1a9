// SPDX-License-Identifier: Apache-2.0
// The row kernels between an expert layer's GEMMs on a GPU. The bound is memory bandwidth. Against
// the baseline, accesses are 16 bytes wide, and a token is read once for all its experts. A token
// gathers its own rows to sum them, so there are no atomics, and results repeat bit for bit.
#include <algorithm>

#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"
#include "ops_optimized/experts/gate_math.h"

namespace flbench::experts {
namespace {

using gpu::Pack;

constexpr int THREADS = 256;

/// A row's threads lie along x.
__device__ int64_t own_row() {
  return int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
}

template <class T, int N>
__global__ void __launch_bounds__(THREADS) spread_rows(const Move<T> m) {
  const int64_t token = own_row();
  if (token >= m.tokens) return;
  for (int64_t at = threadIdx.x * N; at < m.width; at += blockDim.x * N) {
    const auto pack = Pack<T, N>::load(m.from + token * m.width + at);
#pragma unroll 4
    for (int slot = 0; slot < m.top_k; ++slot) {
      const int32_t place = __ldg(m.places + token * m.top_k + slot);
      if (place != NOWHERE) pack.assign_to(m.to + place * m.width + at);
    }
  }
}

template <class T, int N>
__global__ void __launch_bounds__(THREADS) combine_rows(const Move<T> m) {
  constexpr int IN_FLIGHT = 4;
  const int64_t token = own_row();
  if (token >= m.tokens) return;
  for (int64_t at = threadIdx.x * N; at < m.width; at += blockDim.x * N) {
    float sums[N] = {};
    for (int first = 0; first < m.top_k; first += IN_FLIGHT) {
      Pack<T, N> packs[IN_FLIGHT] = {};
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) {
        const int32_t place =
            first + i < m.top_k ? __ldg(m.places + token * m.top_k + first + i) : NOWHERE;
        if (place != NOWHERE) packs[i] = Pack<T, N>::load(m.from + place * m.width + at);
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT * N; ++i) sums[i % N] += packs[i / N][i % N];
    }
    Pack<T, N>::round(sums).assign_to(m.to + token * m.width + at);
  }
}

template <class T, int N, class Unit, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) gate_rows(const Gate<T> g) {
  const int64_t pair = own_row();
  const int32_t place = pair < g.pairs ? g.places[pair] : NOWHERE;
  const float weight = place == NOWHERE ? 0 : g.weights[pair];
  const int64_t first = place * g.width;
  float dweight = 0;
  for (int64_t at = threadIdx.x * N; place != NOWHERE && at < g.width; at += blockDim.x * N) {
    const int64_t gate_at = 2 * first + at;
    const auto gate = Pack<T, N>::load(g.inner + gate_at);
    const auto up = Pack<T, N>::load(g.inner + gate_at + g.width);
    const auto dh = BACKWARD ? Pack<T, N>::load(g.dh + first + at) : Pack<T, N>{};
    float hidden[N], dgate[N], dup[N];
#pragma unroll
    for (int e = 0; e < N; ++e) {
      const Unit unit(gate[e], up[e]);
      hidden[e] = weight * unit.value();
      dgate[e] = unit.dgate(weight * dh[e]);
      dup[e] = unit.dup(weight * dh[e]);
      dweight += dh[e] * unit.value();
    }
    Pack<T, N>::round(hidden).assign_to(g.hidden + first + at);
    if constexpr (BACKWARD) {
      Pack<T, N>::round(dgate).assign_to(g.dinner + gate_at);
      Pack<T, N>::round(dup).assign_to(g.dinner + gate_at + g.width);
    }
  }
  if constexpr (BACKWARD) {
    gpu::ReduceAlongX<FLBENCH_GPU_LANES> row;
    dweight = row.reduce<gpu::Sums<1>>({dweight, 0}).first;
    if (threadIdx.x == 0 && pair < g.pairs) g.dweights[pair] = dweight;
  }
}

template <class T, template <class> class Operands>
KernelResult launch_rows(const KernelCall& call, const Operands<T>& operands, int64_t rows,
                         void (*packed)(Operands<T>), void (*single)(Operands<T>)) {
  constexpr int N = gpu::PACK_SIZE<T>;
  const bool is_packed = operands.width % N == 0 && call.all_operands([&](const TensorView& view) {
    return view.dtype != call.inputs[0].dtype || gpu::misalignment(view.as<T>()) == 0;
  });
  const int64_t warps = gpu::ceil_div(operands.width / (is_packed ? N : 1), FLBENCH_GPU_LANES);
  dim3 block(std::min<int64_t>(warps * FLBENCH_GPU_LANES, THREADS));
  block.y = THREADS / block.x;
  return gpu::launch(call, is_packed ? "rows_packed" : "rows", is_packed ? packed : single,
                     gpu::ceil_div(rows, block.y), block, operands);
}

template <bool COMBINES>
KernelResult move(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    constexpr int N = gpu::PACK_SIZE<T>;
    const Move<T> m(call);
    return COMBINES ? launch_rows(call, m, m.tokens, combine_rows<T, N>, combine_rows<T, 1>)
                    : launch_rows(call, m, m.tokens, spread_rows<T, N>, spread_rows<T, 1>);
  });
}

template <bool BACKWARD>
KernelResult gate(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Gate<T> g(call);
    return dispatch_activation<gpu::Math<T>>(g.activation, [&](auto unit) {
      using Unit = typename decltype(unit)::Type;
      return launch_rows(call, g, g.pairs, gate_rows<T, gpu::PACK_SIZE<T>, Unit, BACKWARD>,
                         gate_rows<T, 1, Unit, BACKWARD>);
    });
  });
}

FLBENCH_KERNEL("moe:spread", FLBENCH_GPU_PLATFORM, "optimized", move<false>);
FLBENCH_KERNEL("moe:combine", FLBENCH_GPU_PLATFORM, "optimized", move<true>);
FLBENCH_KERNEL("moe:gate", FLBENCH_GPU_PLATFORM, "optimized", gate<false>);
FLBENCH_KERNEL("moe_backward:gate", FLBENCH_GPU_PLATFORM, "optimized", gate<true>);

}  // namespace
}  // namespace flbench::experts
