// SPDX-License-Identifier: Apache-2.0
// Rotary position embedding on a GPU. The bound is memory bandwidth. PyTorch writes four
// intermediate tensors; here a thread takes 16 bytes from each half of a head and writes both
// results. Rows are taken in memory order, so the heads of a token share its tables in L1.
#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/strides.cuh"
#include "ops_optimized/rope/rope_math.h"

namespace flbench::rope {
namespace {

using gpu::Pack;

constexpr int THREADS = 128;
constexpr int INPUTS = 3;  // x, cos, sin

template <class T>
struct Operands {
  const T* in[INPUTS];
  T* out;
  int64_t rows, width, half;
};

/// A row's threads lie along x.
template <class T, int N, bool BACKWARD>
__global__ void __launch_bounds__(THREADS)
    rotate_rows(const Operands<T> operands, const gpu::Strided<INPUTS> layout) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= operands.rows) return;
  int64_t offsets[INPUTS];
  layout.locate(row, offsets);
  T* out = operands.out + row * operands.width;
#pragma unroll 1
  for (int64_t at = threadIdx.x * N; at < operands.half; at += blockDim.x * N) {
    Pair<Pack<T, N>> in[INPUTS];
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) {
      const T* source = operands.in[i] + offsets[i] + at;
      in[i] = {Pack<T, N>::load(source), Pack<T, N>::load(source + operands.half)};
    }
    float first[N];
    float second[N];
#pragma unroll
    for (int e = 0; e < N; ++e) {
      const auto pair = [&](int i) { return Pair<float>{in[i].first[e], in[i].second[e]}; };
      const Pair<float> result = rotate<gpu::Math<T>, BACKWARD>(pair(0), pair(1), pair(2));
      first[e] = result.first;
      second[e] = result.second;
    }
    Pack<T, N>::round(first).assign_to(out + at);
    Pack<T, N>::round(second).assign_to(out + at + operands.half);
  }
#pragma unroll 1
  for (int64_t at = 2 * operands.half + threadIdx.x * N; at < operands.width;
       at += blockDim.x * N) {
    Pack<T, N>::load(operands.in[0] + offsets[0] + at).assign_to(out + at);
  }
}

template <bool BACKWARD>
KernelResult start(const KernelCall& call) {
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    constexpr int N = gpu::PACK_SIZE<T>;
    const TensorView& out = call.outputs[0];
    const int last = out.rank - 1;
    const Operands<T> operands{
        {call.inputs[0].as<T>(), call.inputs[1].as<T>(), call.inputs[2].as<T>()},
        out.as<T>(),
        out.numel() / out.sizes[last],
        out.sizes[last],
        call.inputs[1].sizes[last] / 2};
    const gpu::Strided<INPUTS> layout(call, last);
    if (!layout.is_exact(operands.rows)) return declined("too many strided rows");
    const bool is_packed = operands.half % N == 0 && operands.width % N == 0 &&
                           call.all_operands([&](const TensorView& view) {
                             return gpu::misalignment(view.as<T>()) == 0 &&
                                    std::all_of(view.strides, view.strides + last,
                                                [](int64_t stride) { return stride % N == 0; });
                           });
    dim3 block(gpu::power_of_two_from(operands.half / (is_packed ? N : 1), THREADS));
    block.y = THREADS / block.x;
    return gpu::launch(call, is_packed ? "pairs_packed" : "pairs_strided",
                       is_packed ? rotate_rows<T, N, BACKWARD> : rotate_rows<T, 1, BACKWARD>,
                       gpu::ceil_div(operands.rows, block.y), block, operands, layout);
  });
}

FLBENCH_KERNEL("rope", FLBENCH_GPU_PLATFORM, "optimized", start<false>);
FLBENCH_KERNEL("rope_backward", FLBENCH_GPU_PLATFORM, "optimized", start<true>);

}  // namespace
}  // namespace flbench::rope
