// SPDX-License-Identifier: Apache-2.0
// Cross entropy on a GPU. The bound is memory bandwidth. The forward reads the logits once and
// writes two floats a row, where PyTorch writes every log-probability. The backward reads them once
// more and writes the gradient, with no reduction. The sum over rows takes a fixed order.
#include "ops_optimized/common/gpu/rows.cuh"
#include "ops_optimized/cross_entropy/cross_entropy_math.h"

namespace flbench::cross_entropy {
namespace {

constexpr int THREADS = gpu::MAX_BLOCK_THREADS;
/// Up to this many rows, one block adds their losses sooner than a grid-wide reduction would.
constexpr int64_t ROWS_PER_BLOCK = 8 * THREADS;
using Reducer = gpu::ReduceAlongX<FLBENCH_GPU_LANES>;

constexpr int MAX_BLOCKS = 256;

/// The blocks' partial sums of the losses. The last block to arrive adds them up.
struct GridReduction {
  unsigned arrivals;
  float losses[MAX_BLOCKS], weights[MAX_BLOCKS];
};

/// The forward also resets the reduction's counter, which saves a launch.
template <class T>
struct ForwardRows : Forward<gpu::Math<T>> {
  template <class Row>
  __device__ void operator()(Row& row) const {
    Forward<gpu::Math<T>>::operator()(row);
    if (row.is_leader() && row.index() == 0) grid->arrivals = 0;
  }

  GridReduction* grid;
};

/// Stores this block's partial sums, and returns whether it is the last to do so.
__device__ bool arrive(GridReduction* grid, Pair<float> sums) {
  bool is_last = false;
  if (threadIdx.x == 0) {
    grid->losses[blockIdx.x] = sums.first;
    grid->weights[blockIdx.x] = sums.second;
    __threadfence();
    is_last = atomicAdd(&grid->arrivals, 1U) + 1 == gridDim.x;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

/// `sums` holds the rows' losses and their weights.
template <class T>
__device__ void finalize(const Labels<T>& labels, const Losses<T>& out, Pair<float> sums,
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
             GridReduction* grid) {
  const int64_t first = blockIdx.x * THREADS + threadIdx.x;
  Pair<float> sums{0, 0};
  int64_t bad_row = -1;
  gpu::grid_dependency_wait();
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
  if (gridDim.x > 1) {
    if (!arrive(grid, sums)) return;
    const volatile GridReduction& all = *grid;
    sums = {0, 0};
    if (threadIdx.x < gridDim.x) sums = {all.losses[threadIdx.x], all.weights[threadIdx.x]};
    sums = reducer.reduce<gpu::Sums<2>>(sums);
  }
  finalize(labels, out, sums, reducer);
}

template <gpu::ThreadWork WORK>
KernelResult forward(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const int64_t rows = call.inputs[0].sizes[0];
    const int blocks =
        rows <= ROWS_PER_BLOCK ? 1 : std::min<int64_t>(rows / (2 * THREADS), MAX_BLOCKS);
    auto* grid =
        static_cast<GridReduction*>(call.workspace(sizeof(GridReduction) + rows * sizeof(float)));
    auto* losses = reinterpret_cast<float*>(grid + 1);
    const ForwardRows<T> op{{call, losses}, grid};
    const Losses<T> out(call);
    const gpu::BlockShape shape{THREADS, 0, 1, gpu::has_clusters(call)};

    const KernelResult result = gpu::rows_of<T>(call, op, WORK);
    if (result.code != KernelResult::Ran) return result;
    return gpu::launch_shaped(call, result.text, add_rows<T>, blocks, shape, op.labels, out, losses,
                              rows, grid);
  });
}

FLBENCH_KERNEL("cross_entropy", FLBENCH_GPU_PLATFORM, "optimized",
               forward<gpu::ThreadWork::Planned>);
[[maybe_unused]] const bool IS_CONFIGURED =
    gpu::add_row_configurations("cross_entropy", forward<gpu::ThreadWork::Small>,
                                forward<gpu::ThreadWork::Medium>, forward<gpu::ThreadWork::Large>);
FLBENCH_ROW_KERNEL("cross_entropy_backward", Backward);

}  // namespace
}  // namespace flbench::cross_entropy
