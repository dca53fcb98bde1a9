// SPDX-License-Identifier: Apache-2.0
// The CPU skeleton of every row operator (row_operator.h). Threads divide the rows. Each keeps its
// own fp32 sums over rows, and these are added in a fixed order at the end.
#pragma once

#include <ATen/Parallel.h>

#include <memory>

#include "ops_optimized/common/cpu/row.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {
namespace rows_detail {

constexpr int64_t steps_for(int64_t elements) {
  return (elements + Floats::SIZE - 1) / Floats::SIZE;
}

/// A plain running sum over thousands of rows would lose several bits.
constexpr int64_t ROWS_IN_A_SUM = 16;

/// Moves `count` sums of the latest rows into the totals that follow them.
inline void fold(Floats* sums, int64_t count) {
  for (int64_t i = 0; i < count; ++i) move_into(sums[count + i], sums[i]);
}

/// The operands and the operator are copies, since the stores could alias the originals for all the
/// compiler knows.
template <bool ACROSS, class T, class Op>
[[gnu::flatten]] void compute_rows(const KernelCall& call, const RowOperands<T, Op> operands,
                                   const Op op, int64_t first, int64_t end, Floats* sums) {
  const int64_t width = operands.width;
  const int64_t inner = operands.inner;
  const int64_t bytes = operands.outer * width * inner * sizeof(T) * (Op::INPUTS + Op::OUTPUTS);
  bool bypass_cache = overflows_cache(call, bytes) && operands.out[0] != operands.in[0] &&
                      (ACROSS ? inner : width) * sizeof(T) % CACHE_LINE == 0;
  for (const T* target : operands.out) bypass_cache &= is_line_aligned(target);
  const int64_t steps = ACROSS ? width : steps_for(width);
  std::unique_ptr<Floats[]> scratch;
  if constexpr (requires { Op::KEEPS_VALUES; }) scratch.reset(new Floats[steps]);

  for (int64_t index = first; index < end; ++index) {
    Row<T, Op, ACROSS> row{operands,
                           scratch.get(),
                           sums,
                           bypass_cache,
                           index,
                           index * width,
                           steps,
                           width / Floats::SIZE,
                           width % Floats::SIZE,
                           index + 1 < end};
    if constexpr (ACROSS) {
      const int64_t column = index % steps_for(inner) * Floats::SIZE;
      row.origin = index / steps_for(inner) * width * inner + column;
      row.lanes = std::min(Floats::SIZE, inner - column);
      row.whole = row.lanes == Floats::SIZE ? width : 0;
    }
    op(row);
    if constexpr (Op::COLUMN_SUMS > 0) {
      if ((index - first) % ROWS_IN_A_SUM == ROWS_IN_A_SUM - 1) fold(sums, steps * Op::COLUMN_SUMS);
    }
  }
  if (bypass_cache) finish_bypassing();
}

/// `partials` is [workers, steps, COLUMN_SUMS].
template <class T, class Op>
void add_partials(const RowOperands<T, Op>& operands, const Floats* partials, int64_t workers) {
  const int64_t count = steps_for(operands.width) * Op::COLUMN_SUMS;
  at::parallel_for(0, count, rows_worth_a_thread(workers * Floats::SIZE / 8),
                   [&](int64_t first, int64_t end) {
                     for (int64_t i = first; i < end; ++i) {
                       auto* target = operands.column_sums[i % Op::COLUMN_SUMS];
                       if (target == nullptr) continue;
                       Floats total = partials[i];
                       for (int64_t s = 1; s < workers; ++s)
                         total = total + partials[s * count + i];
                       const int64_t column = i / Op::COLUMN_SUMS * Floats::SIZE;
                       store_some(relaned<T, ColumnOf<T, Op>>(total), target + column,
                                  std::min(Floats::SIZE, operands.width - column));
                     }
                   });
}

template <class T, class Op>
void compute_with_sums(const KernelCall& call, const RowOperands<T, Op>& operands, const Op& op) {
  const int64_t rows = operands.outer;
  const int64_t workers =
      std::clamp<int64_t>(rows / rows_worth_a_thread(operands.width), 1, at::get_num_threads());
  const int64_t count = steps_for(operands.width) * Op::COLUMN_SUMS;
  const auto partials = std::make_unique_for_overwrite<Floats[]>(2 * workers * count);
  at::parallel_for(0, workers, 1, [&](int64_t first, int64_t end) {
    for (int64_t worker = first; worker < end; ++worker) {
      Floats* sums = partials.get() + 2 * worker * count;
      std::fill_n(sums, 2 * count, Floats(0));
      compute_rows<false>(call, operands, op, rows * worker / workers,
                          rows * (worker + 1) / workers, sums);
    }
  });
  add_partials(operands, partials.get(), 2 * workers);
}

}  // namespace rows_detail

/// Runs `op` on each row, whose elements are `T`. An operator that uses at.kept() has a member
/// named KEEPS_VALUES.
template <class T, class Op>
KernelResult rows_of(const KernelCall& call, const Op& op) {
  using namespace rows_detail;
  const RowOperands<T, Op> operands(call);
  if constexpr (Op::TAKES_INNER) {
    if (operands.inner > 1) {
      at::parallel_for(0, operands.outer * steps_for(operands.inner),
                       rows_worth_a_thread(operands.width * std::min(operands.inner, Floats::SIZE)),
                       [&](int64_t first, int64_t end) {
                         compute_rows<true>(call, operands, op, first, end, nullptr);
                       });
      return ran("rows_strided_" FLBENCH_ISA);
    }
  }
  if constexpr (Op::COLUMN_SUMS > 0) {
    compute_with_sums(call, operands, op);
  } else {
    at::parallel_for(0, operands.outer, rows_worth_a_thread(operands.width),
                     [&](int64_t first, int64_t end) {
                       compute_rows<false>(call, operands, op, first, end, nullptr);
                     });
  }
  return ran("rows_" FLBENCH_ISA);
}

/// The same for the first input's type. The operator is made from the call, if it can be.
template <template <class> class Operator>
KernelResult rows(const KernelCall& call) {
  return dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    if constexpr (IS_UNUSED<T, Operator<Math<T>>>) {
      return declined("needs 16-bit rows");
    } else {
      return rows_of<T>(call, make_operator<Operator<Math<T>>>(call));
    }
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu
