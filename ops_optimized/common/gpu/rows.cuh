// SPDX-License-Identifier: Apache-2.0
// The GPU skeleton of every row operator (row_operator.h). It picks one of the ways to walk rows in
// rows/, and the shape of the blocks.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include "ops_optimized/common/gpu/rows/column_sums.cuh"
#include "ops_optimized/common/gpu/rows/resident.cuh"
#include "ops_optimized/common/gpu/rows/shifted_columns.cuh"
#include "ops_optimized/common/gpu/rows/staged.cuh"
#include "ops_optimized/common/gpu/rows/streamed.cuh"
#include "ops_optimized/common/gpu/rows/strided.cuh"

namespace flbench::gpu {
namespace rows_detail {

/// Positions in a contiguous row are 32-bit.
constexpr int64_t MAX_WIDTH = int64_t{1} << 30;
/// Every card with clusters can run one of this many blocks.
constexpr int PORTABLE_CLUSTER = 8;
constexpr int64_t ELEMENTS_WORTH_A_LAUNCH = 1 << 20;

template <class T, class Op, int LANES>
class Planner {
 public:
  Planner(const KernelCall& call, const Op& op)
      : call_(call), operands_(call), op_(op), packs_(std::max<int64_t>(1, operands_.width / N)) {}

  KernelResult start() {
    if constexpr (Op::TAKES_INNER) {
      if (operands_.inner > 1) return strided();
    }
    if (operands_.width > MAX_WIDTH) return declined("a row has more than 2^30 elements");
    for (int o = 1; o < AT_LEAST_ONE<Op::OUTPUTS>; ++o) {
      if (misalignment(operands_.out[o]) != misalignment(operands_.out[0])) {
        return declined("the outputs are aligned differently");
      }
    }
    if (TUNE("STREAM", Op::OUTPUTS == 0 && packs_ > 2048 && operands_.outer >= 4 * call_.device->processors)) return streamed();
    const Attempt result = is_aligned() ? on_chip<true>() : on_chip<false>();
    return result ? *result : streamed();
  }

 private:
  static constexpr int N = PACK_SIZE<T>;
  /// Empty if the row does not fit.
  using Attempt = std::optional<KernelResult>;

  bool is_aligned() const {
    int64_t excess = operands_.width % N;
    for (const T* data : operands_.in) excess += misalignment(data);
    for (const T* data : operands_.columns) excess += misalignment(data);
    for (const T* data : operands_.out) excess += misalignment(data);
    return excess == 0;
  }

  template <bool ALIGNED>
  Attempt on_chip() {
    if constexpr (Op::COLUMN_SUMS > 0) {
      const int packs = TUNE("PACKS", staged_packs(ALIGNED));
      return packs == 2 ? staged<ALIGNED, 2>() : packs == 3 ? staged<ALIGNED, 3>() : staged<ALIGNED, 4>();
    } else {
      if constexpr (!ALIGNED && Op::READS_COLUMNS) {
        if (operands_.outer * operands_.width >= ELEMENTS_WORTH_A_LAUNCH) {
          const KernelResult result = use_shifted_columns(call_, operands_);
          if (result.code != KernelResult::Ran) return result;
        }
      }
      const int loads = TUNE("LOADS", loads_per_thread(ALIGNED));
      if (loads == 2) return resident<ALIGNED, 2 / Op::INPUTS>();
      return loads == 4 ? resident<ALIGNED, 4 / Op::INPUTS>() : resident<ALIGNED, 8 / Op::INPUTS>();
    }
  }

  /// Few loads to a thread sweep memory most evenly. More of them share the cost of a reduction, and
  /// spare a wide row some blocks.
  int loads_per_thread(bool is_aligned) const {
    const int64_t loads = packs_ * Op::INPUTS;
    if (Op::OUTPUTS == 0 && is_aligned) return 8;
    if (loads <= 32) return 2;
    if (!Op::REDUCES) return is_aligned ? 2 : 4;
    if (Op::OUTPUTS == 0) return loads <= 64 ? 4 : 8;
    if (loads <= 256 && is_aligned && Op::COLUMNS < 2) return 2;
    return loads <= (Op::COLUMNS < 2 ? 1024 : 512) ? 4 : 8;
  }

  /// Three packs to a thread measured best, wherever they leave few slots empty and two blocks fit a
  /// multiprocessor.
  int staged_packs(bool is_aligned) const {
    if (packs_ <= 64) return 2;
    const int64_t threads = block_for<true>(ceil_div(packs_, 3), 1, 1).x;
    return is_aligned && 2 * threads <= MAX_STAGED_THREADS && 8 * packs_ >= 7 * 3 * threads ? 3 : 4;
  }

  /// For rows of `threads` threads, spread over `blocks`. Short rows share a block.
  template <bool ALIGNED>
  static dim3 block_for(int64_t threads, int blocks, int shared_block_threads) {
    threads = std::max<int64_t>(ceil_div(threads, blocks), RowSpan<T, ALIGNED>::MIN_THREADS);
    const int x = threads > LANES ? ceil_div(threads, LANES) * LANES : power_of_two_from(threads, LANES);
    return dim3(x, blocks > 1 ? 1 : std::max(1, shared_block_threads / x));
  }

  /// The size of cluster, up to `limit`, that leaves the fewest of a multiprocessor's `room` threads
  /// idle. Blocks have no more than `block_threads` if that can be done.
  int cluster_for(int64_t threads, int block_threads, int limit, int room) const {
    if (threads <= block_threads || !has_clusters(call_)) return 1;
    if (TUNE("POW", Op::COLUMN_SUMS > 0)) return power_of_two_from(ceil_div(threads, block_threads), limit);
    const auto busy = [&](int blocks) {
      return room / (ceil_div(threads, blocks * LANES) * LANES) * threads / blocks;
    };
    const int least = std::min<int64_t>(ceil_div(threads, block_threads), limit);
    int best = least;
    for (int blocks = least + 1; blocks <= std::min(limit, 2 * least); ++blocks) {
      if (busy(blocks) > busy(best) + LANES) best = blocks;
    }
    return best;
  }

  /// Several small blocks to a multiprocessor let one's loads overlap another's reduction.
  template <bool ALIGNED, int PACKS>
  Attempt resident() const {
    const int64_t threads = ceil_div(packs_, PACKS);
    const int block_threads = TUNE("THREADS", !Op::REDUCES ? 128 : threads <= 512 ? 512 : 256);
    const int blocks = Op::REDUCES ? cluster_for(threads, block_threads, TUNE("CLUSTER", PORTABLE_CLUSTER), MAX_BLOCK_THREADS)
                                   : ceil_div(threads, block_threads);
    const BlockShape shape{block_for<ALIGNED>(threads, blocks, TUNE("SHARED", 128)), 0, Op::REDUCES ? blocks : 1};
    const auto kernel = resident_rows<T, Op, ALIGNED, PACKS, LANES>;
    if (shape.threads.x > MAX_BLOCK_THREADS) return std::nullopt;
    if (shape.cluster > 1 && capacity(reinterpret_cast<const void*>(kernel), shape) == 0) {
      return std::nullopt;
    }
    return launch_shaped(call_, shape.cluster > 1 ? "rows_in_cluster" : "rows_in_registers", kernel,
                         ceil_div(operands_.outer, shape.threads.y) * blocks, shape, operands_, op_,
                         blocks);
  }

  template <bool ALIGNED, int PACKS>
  Attempt staged() const {
    const int64_t threads = ceil_div(packs_, PACKS);
    const int blocks = cluster_for(threads, TUNE("THREADS", ALIGNED || threads <= MAX_STAGED_THREADS ? MAX_STAGED_THREADS : 256), TUNE("CLUSTER", cluster::MAX_BLOCKS), MAX_STAGED_THREADS);
    BlockShape shape{block_for<ALIGNED>(threads, blocks, TUNE("SHARED", PACKS == 4 ? 512 : 256)), 0, blocks};
    if (shape.threads.x > MAX_STAGED_THREADS || operands_.outer > INT32_MAX) return std::nullopt;
    shape.shared_bytes = STAGES * shape.threads.x * shape.threads.y * STAGE_BYTES<Op, ALIGNED, PACKS>;
    const auto kernel = staged_rows<T, Op, ALIGNED, PACKS, LANES>;
    int room = capacity(reinterpret_cast<const void*>(kernel), shape);
    if (room == 0) return std::nullopt;
    if (TUNE("PERSM", 0)) room = std::min(room, TUNE("PERSM", 0) * call_.device->processors / blocks);
    const auto [clusters, phases] = spread(room, shape.threads.y);
    const Partials<Op> partials(call_, clusters + phases - 1);
    const KernelResult result =
        launch_shaped(call_, blocks > 1 ? "rows_staged_in_cluster" : "rows_staged", kernel,
                      clusters * blocks, shape, operands_, op_, blocks, phases, partials);
    return finish_sums(call_, result, operands_, partials);
  }

  /// The clusters and `phases` of staged_rows, where `room` clusters of `teams` teams run at once.
  std::pair<int, int> spread(int room, int teams) const {
    const int64_t tasks = ceil_div(operands_.outer, teams);
    if (tasks <= room) return {tasks, 1};
    const int unit = N / std::gcd<int64_t>(operands_.width * teams, N);
    const int most = std::max(unit, room / unit * unit);
    if (teams == 1 && operands_.outer >= unit && std::abs(room - most) * 10 > room) return {room, unit};
    const int64_t even = ceil_div(tasks, ceil_div(tasks, most));
    return {std::min(tasks, ceil_div(even, unit) * unit), 1};
  }

  KernelResult streamed() const {
    const int64_t blocks =
        std::min(operands_.outer, Op::COLUMN_SUMS > 0 ? call_.device->processors : MAX_GRID_BLOCKS);
    const Partials<Op> partials(call_, blocks);
    if (partials.data != nullptr) {
      cudaMemsetAsync(partials.data, 0, partials.bytes(),
                      static_cast<cudaStream_t>(call_.stream));
    }
    const KernelResult result = launch(call_, "rows_streamed", streamed_rows<T, Op, LANES>, blocks,
                                       TUNE("THREADS", Op::OUTPUTS == 0 ? 256 : MAX_BLOCK_THREADS), operands_, op_, partials);
    return finish_sums(call_, result, operands_, partials);
  }

  KernelResult strided() const {
    constexpr int ELEMENTS_PER_THREAD = 16;
    constexpr unsigned MIN_BLOCK_THREADS = 128;
    dim3 block(power_of_two_from(operands_.inner, LANES));
    block.y = power_of_two_from(operands_.width / ELEMENTS_PER_THREAD, MAX_BLOCK_THREADS / block.x);
    block.x = std::max(block.x, MIN_BLOCK_THREADS / block.y);
    return launch(call_, "rows_strided", strided_rows<T, Op>,
                  ceil_div(operands_.outer * operands_.inner, block.x), block, operands_, op_);
  }

  const KernelCall& call_;
  RowOperands<T, Op> operands_;
  Op op_;
  int64_t packs_;
};

}  // namespace rows_detail

/// Runs `op` on each row, whose elements are `T`.
template <class T, int LANES = FLBENCH_GPU_LANES, class Op>
KernelResult rows_of(const KernelCall& call, const Op& op) {
  return rows_detail::Planner<T, Op, LANES>(call, op).start();
}

/// The same for the first input's type. The operator is made from the call, if it can be.
template <template <class> class Operator, int LANES = FLBENCH_GPU_LANES>
KernelResult rows(const KernelCall& call) {
  return dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    return rows_of<T, LANES>(call, make_operator<Operator<Math<T>>>(call));
  });
}

}  // namespace flbench::gpu
