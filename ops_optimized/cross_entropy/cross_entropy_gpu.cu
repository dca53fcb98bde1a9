// SPDX-License-Identifier: Apache-2.0
// Cross entropy on a GPU. The bound is memory bandwidth. The forward reads the logits once and
// writes two floats a row, where PyTorch writes every log-probability. The backward reads them once
// more and writes the gradient, with no reduction. The sum over rows takes a fixed order.
#include "ops_optimized/common/gpu/rows.cuh"
#include "ops_optimized/cross_entropy/cross_entropy_math.h"

namespace flbench::cross_entropy {
namespace {

constexpr int THREADS = gpu::MAX_BLOCK_THREADS;
/// Up to this many rows, one block adds their losses sooner than a second launch would.
constexpr int64_t ROWS_PER_BLOCK = 8 * THREADS;
using Reducer = gpu::ReduceAlongX<FLBENCH_GPU_LANES>;

/// `sums` holds the rows' losses and their weights.
template <class T>
__device__ void conclude(const Labels<T>& labels, const Losses<T>& out, Pair<float> sums,
                         Reducer& reducer) {
  float class_weights = labels.classes;
  if (labels.weights != nullptr) {
    float mine = 0;
    for (int64_t c = threadIdx.x; c < labels.classes; c += THREADS) mine += labels.weight(c);
    class_weights = reducer.reduce<gpu::Sums<1>>({mine, 0}).first;
  }
  if (threadIdx.x == 0) out.put_sums(sums.first, sums.second, class_weights);
}

template <class T>
__global__ void __launch_bounds__(THREADS)
    add_rows(Labels<T> labels, Losses<T> out, const float* losses, int64_t rows,
             Pair<float>* partials) {
  const int64_t first = blockIdx.x * THREADS + threadIdx.x;
  Pair<float> sums{0, 0};
  int64_t bad_row = -1;
  gpu::let_follower_start();
  gpu::wait_for_leader();
#pragma unroll 4
  for (int64_t row = first; row < rows; row += gridDim.x * THREADS) {
    sums.first += losses[row];
    sums.second += labels.weight(labels.of(row));
    if (labels.is_out_of_range(row)) bad_row = row;
  }
  if (bad_row >= 0) stop_if_out_of_range(labels, bad_row);
  for (int64_t row = first; out.reduction == NONE && row < rows; row += gridDim.x * THREADS) {
    out.put(row, losses[row]);
  }
  Reducer reducer;
  sums = reducer.reduce<gpu::Sums<2>>(sums);
  if (gridDim.x == 1) return conclude(labels, out, sums, reducer);
  if (threadIdx.x == 0) partials[blockIdx.x] = sums;
}

template <class T>
__global__ void __launch_bounds__(THREADS)
    add_blocks(Labels<T> labels, Losses<T> out, const Pair<float>* partials, int count) {
  Reducer reducer;
  gpu::wait_for_leader();
  const Pair<float> mine = threadIdx.x < count ? partials[threadIdx.x] : Pair<float>{0, 0};
  conclude(labels, out, reducer.reduce<gpu::Sums<2>>(mine), reducer);
}

KernelResult forward(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const int64_t rows = call.inputs[0].sizes[0];
    const int blocks = rows <= ROWS_PER_BLOCK ? 1 : std::min<int64_t>(rows / (2 * THREADS), 256);
    auto* partials = static_cast<Pair<float>*>(
        call.workspace(blocks * sizeof(Pair<float>) + rows * sizeof(float)));
    auto* losses = reinterpret_cast<float*>(partials + blocks);
    const Forward<gpu::Math<T>> op(call, losses);
    const Losses<T> out(call);
    const gpu::BlockShape shape{THREADS, 0, 1, gpu::has_clusters(call)};

    KernelResult result = gpu::rows_of<T>(call, op);
    if (result.code != KernelResult::Ran) return result;
    result = gpu::launch_shaped(call, result.text, add_rows<T>, blocks, shape, op.labels, out,
                                losses, rows, partials);
    if (result.code != KernelResult::Ran || blocks == 1) return result;
    return gpu::launch_shaped(call, result.text, add_blocks<T>, 1, shape, op.labels, out, partials,
                              blocks);
  });
}

FLBENCH_KERNEL("cross_entropy", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("cross_entropy_backward", FLBENCH_GPU_PLATFORM, "optimized", gpu::rows<Backward>);

}  // namespace
}  // namespace flbench::cross_entropy
