// SPDX-License-Identifier: Apache-2.0
// The GPU skeleton of every row operator (row_operator.h). It picks one of the kernels in rows/, by
// where a row can stay between passes, and launches it.
#pragma once

#include <algorithm>
#include <optional>

#include "ops_optimized/common/gpu/configurations.cuh"
#include "ops_optimized/common/gpu/rows/few.cuh"
#include "ops_optimized/common/gpu/rows/plan.cuh"
#include "ops_optimized/common/gpu/rows/resident.cuh"
#include "ops_optimized/common/gpu/rows/shifted_columns.cuh"
#include "ops_optimized/common/gpu/rows/streamed.cuh"
#include "ops_optimized/common/gpu/rows/strided.cuh"

namespace flbench::gpu {
namespace rows_detail {

/// Positions in a contiguous row, and the staged kernel's row indices, are 32-bit.
constexpr int64_t MAX_POSITION = int64_t{1} << 30;
constexpr int64_t ELEMENTS_WORTH_A_LAUNCH = 1 << 20;

template <class T, class Op, int LANES>
class Launcher {
 public:
  Launcher(const KernelCall& call, const Op& op, ThreadWork work)
      : call_(call),
        operands_(call),
        op_(op),
        work_(work),
        packs_(std::max<int64_t>(1, operands_.width / N)) {}

  KernelResult start() {
    if constexpr (Op::TAKES_INNER) {
      if (operands_.inner > 1) return strided();
    }
    if (operands_.width > MAX_POSITION) return declined("a row has more than 2^30 elements");
    for (int o = 1; o < AT_LEAST_ONE<Op::OUTPUTS>; ++o) {
      if (misalignment(operands_.out[o]) != misalignment(operands_.out[0])) {
        return declined("the outputs are aligned differently");
      }
    }
    // With nothing to write, a wide row need not stay on chip, provided that the rows fill the SMs.
    if (Op::OUTPUTS == 0 && packs_ > 2048 && operands_.outer >= 4 * call_.device->processors) {
      return streamed();
    }
    Attempt result;
    if (is_aligned()) {
      result = on_chip<true>();
    } else if constexpr (!Op::HAS_F32_COLUMNS) {
      result = on_chip<false>();
    }
    return result ? *result : streamed();
  }

 private:
  static constexpr int N = PACK_SIZE<T>;
  /// Empty if the row does not fit.
  using Attempt = std::optional<KernelResult>;
  template <bool ALIGNED>
  using Plan = RowPlan<T, Op, ALIGNED, LANES>;

  bool is_aligned() const {
    int64_t excess = operands_.width % N;
    for (const T* data : operands_.in) excess += misalignment(data);
    for (const auto* data : operands_.columns) excess += misalignment(data);
    for (const T* data : operands_.out) excess += misalignment(data);
    return excess == 0 && operands_.width > 0;
  }

  template <bool ALIGNED>
  Attempt on_chip() {
    const Plan<ALIGNED> plan{operands_.outer, packs_, call_.device->processors, has_clusters(call_),
                             work_};
    if constexpr (ALIGNED && Op::READS_COLUMNS &&
                  (Op::COLUMN_SUMS == 0 || Op::SUMS_COLUMNS_ALONE)) {
      if (plan.has_few()) return few();
    }
    if constexpr (Op::HAS_F32_COLUMNS && Op::COLUMN_SUMS > 0) {
      return staged<2>(plan);  // more would spill the columns
    } else if constexpr (Op::HAS_F32_COLUMNS) {
      return resident<4 / Op::INPUTS>(plan);
    } else if constexpr (Op::COLUMN_SUMS > 0) {
      if constexpr (ALIGNED) {
        if (plan.staged_packs() == 3) return staged<3>(plan);
      }
      return plan.staged_packs() == 2 ? staged<2>(plan) : staged<4>(plan);
    } else {
      if constexpr (!ALIGNED && Op::READS_COLUMNS) {
        if (operands_.outer * operands_.width >= ELEMENTS_WORTH_A_LAUNCH) {
          const KernelResult result = use_shifted_columns(call_, operands_);
          if (result.code != KernelResult::Ran) return result;
        }
      }
      const int loads = plan.resident_loads();
      if (loads == 2) return resident<2 / Op::INPUTS>(plan);
      return loads == 4 ? resident<4 / Op::INPUTS>(plan) : resident<8 / Op::INPUTS>(plan);
    }
  }

  KernelResult few() const {
    const int x = ceil_div(packs_, LANES) * LANES;
    const int strips = wants_sums(operands_) ? ceil_div(packs_, STRIP_PACKS) : 0;
    // Rows share a block only so that a strip's block has threads for more of them.
    const int64_t y = strips == 0 ? 1
                                  : std::min(MAX_BLOCK_THREADS / 2 / x,
                                             int(ceil_div(operands_.outer * STRIP_PACKS, x)));
    const dim3 block(x, std::max<int64_t>(1, y));
    return launch(call_, "rows_few", few_rows<T, Op, LANES>,
                  strips + ceil_div(operands_.outer, block.y), block, operands_, op_, strips);
  }

  template <int PACKS, bool ALIGNED>
  Attempt resident(const Plan<ALIGNED>& plan) const {
    const int blocks = plan.resident_blocks(PACKS);
    const BlockShape shape{plan.block(PACKS, blocks, 128), 0, Op::REDUCES ? blocks : 1};
    const auto kernel = resident_rows<T, Op, ALIGNED, PACKS, LANES>;
    if (shape.threads.x > MAX_BLOCK_THREADS) return std::nullopt;
    if (shape.cluster > 1 && capacity(reinterpret_cast<const void*>(kernel), shape) == 0) {
      return std::nullopt;
    }
    const int64_t bytes_read = operands_.outer * operands_.width * Op::INPUTS * sizeof(T);
    return launch_shaped(call_, shape.cluster > 1 ? "rows_in_cluster" : "rows_in_registers", kernel,
                         ceil_div(operands_.outer, shape.threads.y) * blocks, shape, operands_, op_,
                         blocks, Op::OUTPUTS > 0 && streams_past_cache(call_, bytes_read));
  }

  template <int PACKS, bool ALIGNED>
  Attempt staged(const Plan<ALIGNED>& plan) const {
    const int blocks = plan.staged_blocks(PACKS);
    const dim3 threads = plan.block(PACKS, blocks, MAX_STAGED_THREADS / (PACKS == 4 ? 1 : 2));
    if (threads.x > MAX_STAGED_THREADS || operands_.outer > MAX_POSITION) return std::nullopt;
    const int pipeline_bytes = STAGES * threads.x * threads.y * STAGE_BYTES<Op, ALIGNED, PACKS>;
    const BlockShape shape{threads, pipeline_bytes, blocks};
    const auto kernel = staged_rows<T, Op, ALIGNED, PACKS, LANES>;
    const int resident_clusters = capacity(reinterpret_cast<const void*>(kernel), shape);
    if (resident_clusters == 0) return std::nullopt;
    const auto [clusters, phases] = plan.spread(operands_.width, resident_clusters, threads.y);
    const Partials<Op> partials(call_, clusters + phases - 1);
    const KernelResult result =
        launch_shaped(call_, blocks > 1 ? "rows_staged_in_cluster" : "rows_staged", kernel,
                      clusters * blocks, shape, operands_, op_, blocks, phases, partials);
    return finish_sums(call_, result, operands_, partials);
  }

  KernelResult streamed() const {
    const int64_t blocks =
        std::min(operands_.outer, Op::COLUMN_SUMS > 0 ? call_.device->processors : MAX_GRID_BLOCKS);
    const Partials<Op> partials(call_, blocks);
    if (partials.data != nullptr) {
      cudaMemsetAsync(partials.data, 0, partials.bytes(), static_cast<cudaStream_t>(call_.stream));
    }
    const KernelResult result =
        launch(call_, "rows_streamed", streamed_rows<T, Op, LANES>, blocks,
               Op::OUTPUTS == 0 && blocks >= call_.device->processors ? 256 : MAX_BLOCK_THREADS,
               operands_, op_, partials);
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
  ThreadWork work_;
  int64_t packs_;
};

}  // namespace rows_detail

/// Runs `op` on each row, whose elements are `T`.
template <class T, int LANES = FLBENCH_GPU_LANES, class Op>
KernelResult rows_of(const KernelCall& call, const Op& op, ThreadWork work = ThreadWork::Planned) {
  return rows_detail::Launcher<T, Op, LANES>(call, op, work).start();
}

/// The same for the first input's type. The operator is made from the call, if it can be.
template <template <class> class Operator, int LANES = FLBENCH_GPU_LANES,
          ThreadWork WORK = ThreadWork::Planned>
KernelResult rows(const KernelCall& call) {
  return dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (IS_UNUSED<T, Operator<Math<T>>>) {
      return declined("needs 16-bit rows");
    } else {
      return rows_of<T, LANES>(call, make_operator<Operator<Math<T>>>(call), WORK);
    }
  });
}

/// Adds a tuning configuration for each ThreadWork.
template <class Kernel>
bool add_row_configurations(const char* op, Kernel small, Kernel medium, Kernel large) {
  return add_configurations(
      {op}, {{"optimized@small", small}, {"optimized@medium", medium}, {"optimized@large", large}});
}

template <template <class> class Operator>
bool add_row_configurations(const char* op) {
  return add_row_configurations(op, rows<Operator, FLBENCH_GPU_LANES, ThreadWork::Small>,
                                rows<Operator, FLBENCH_GPU_LANES, ThreadWork::Medium>,
                                rows<Operator, FLBENCH_GPU_LANES, ThreadWork::Large>);
}

}  // namespace flbench::gpu

/// Registers a row operator as `op`'s optimized kernel, with its configurations.
#define FLBENCH_ROW_KERNEL(op, Operator)                                                 \
  FLBENCH_KERNEL(op, FLBENCH_GPU_PLATFORM, "optimized", ::flbench::gpu::rows<Operator>); \
  [[maybe_unused]] static const bool FLBENCH_JOIN(flbench_configured_, __LINE__) =       \
      ::flbench::gpu::add_row_configurations<Operator>(op)
