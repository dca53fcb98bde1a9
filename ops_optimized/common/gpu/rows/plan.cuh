// SPDX-License-Identifier: Apache-2.0
// The launch heuristics of the row kernels: how many packs a thread takes, and how threads make up
// blocks and clusters. The choices come from sweeps on an H200.
#pragma once

#include <algorithm>
#include <numeric>

#include "ops_optimized/common/gpu/rows/resident.cuh"
#include "ops_optimized/common/gpu/rows/staged.cuh"

namespace flbench::gpu {

/// How much of a row each thread takes. The tuner may overrule the plan.
enum class ThreadWork { Planned, Small, Medium, Large };

/// For rows of `packs` whole packs.
template <class T, class Op, bool ALIGNED, int LANES>
struct RowPlan {
  /// Whether the call is small enough for few.cuh. With column sums that kernel also saves a
  /// launch, and so stays ahead for longer.
  bool has_few() const {
    if (work != ThreadWork::Planned || packs > MAX_BLOCK_THREADS || 2 * packs < LANES) return false;
    return rows <= 4096 && packs_for_each_sm() <= (Op::COLUMN_SUMS > 0 ? 4096 : 1024);
  }

  int64_t packs_for_each_sm() const { return rows * packs / processors; }

  /// Few loads per thread stream memory most evenly. More of them amortize the cost of a reduction,
  /// and let a wide row use fewer blocks.
  int resident_loads() const {
    if (work != ThreadWork::Planned) return 1 << static_cast<int>(work);
    const int64_t loads = packs * Op::INPUTS;
    if (Op::OUTPUTS == 0) return 8;
    if (loads <= 32) return 2;
    if (!Op::REDUCES) return ALIGNED ? 2 : 4;
    if (ALIGNED && Op::COLUMNS == 0 && loads <= 512) return 2;
    if (ALIGNED && Op::COLUMNS == 1 && loads <= 256) return 2;
    // A call of a few waves gains more from short threads than from fewer reductions.
    if (ALIGNED && Op::READS_COLUMNS && loads > 128 && loads <= 1024 &&
        packs_for_each_sm() <= (Op::COLUMNS == 1 ? 12288 : 3072))
      return 2;
    return loads <= (Op::COLUMNS < 2 ? 1024 : 512) ? 4 : 8;
  }

  /// With several small blocks on an SM, one's loads overlap another's reduction. Of the cluster
  /// sizes that give such blocks, this is the one that leaves the fewest threads idle.
  int resident_blocks(int packs_per_thread) const {
    constexpr int PORTABLE_CLUSTER = 8;
    const int64_t threads = ceil_div(packs, packs_per_thread);
    if (!Op::REDUCES) return ceil_div(threads, 128);
    if (threads <= 512 || !has_clusters) return 1;
    const auto busy = [&](int blocks) {
      return MAX_BLOCK_THREADS / (ceil_div(threads, blocks * LANES) * LANES) * threads / blocks;
    };
    const int least = std::min<int64_t>(ceil_div(threads, 256), PORTABLE_CLUSTER);
    int best = least;
    for (int blocks = least + 1; blocks <= std::min(PORTABLE_CLUSTER, 2 * least); ++blocks) {
      if (busy(blocks) > busy(best) + LANES) best = blocks;
    }
    return best;
  }

  /// Three is best wherever it leaves few slots empty, and two blocks fit an SM.
  int staged_packs() const {
    if (work != ThreadWork::Planned) return 1 + static_cast<int>(work);
    if (packs <= 64) return 2;
    const int64_t threads = block(3, 1, 1).x;
    return ALIGNED && 2 * threads <= MAX_STAGED_THREADS && 8 * packs >= 7 * 3 * threads ? 3 : 4;
  }

  /// A cluster's blocks take an SM each if they would nearly fill it, and otherwise half of one.
  int staged_blocks(int packs_per_thread) const {
    const int64_t threads = ceil_div(packs, packs_per_thread);
    if (threads <= MAX_STAGED_THREADS || !has_clusters) return 1;
    const int blocks =
        power_of_two_from(ceil_div(threads, MAX_STAGED_THREADS), cluster::MAX_BLOCKS);
    const bool is_full = 16 * threads >= 15 * blocks * MAX_STAGED_THREADS;
    return is_full ? blocks : std::min(2 * blocks, cluster::MAX_BLOCKS);
  }

  /// Short rows share a block of up to `shared_threads`.
  dim3 block(int packs_per_thread, int blocks, int shared_threads) const {
    const int64_t threads =
        std::max<int64_t>(ceil_div(packs, int64_t{packs_per_thread} * blocks),
                          RowSpan<T, ALIGNED>::MAX_PEELED / RESIDENT_PEELED<Op>);
    const int x =
        threads > LANES ? ceil_div(threads, LANES) * LANES : power_of_two_from(threads, LANES);
    return dim3(x, blocks > 1 ? 1 : std::max(1, shared_threads / x));
  }

  struct Spread {
    int clusters, phases;
  };

  /// The grid of staged_rows, whose clusters have `groups` row groups each.
  Spread spread(int64_t width, int resident_clusters, int groups) const {
    const int tasks = ceil_div(rows, groups);
    if (tasks <= resident_clusters) return {tasks, 1};
    const int unit = PACK_SIZE<T> / std::gcd<int64_t>(width * groups, PACK_SIZE<T>);
    if (groups == 1 && rows >= unit && resident_clusters % unit != 0)
      return {resident_clusters, unit};
    const int most = std::max(unit, resident_clusters / unit * unit);
    const int64_t even = ceil_div(tasks, ceil_div(tasks, most));
    return {std::min<int>(tasks, ceil_div(even, unit) * unit), 1};
  }

  int64_t rows, packs;
  int processors;
  bool has_clusters;
  ThreadWork work;
};

}  // namespace flbench::gpu
