// SPDX-License-Identifier: Apache-2.0
// Loads and stores a value tile: 16 columns of a chunk's values or outputs, as one fragment.
#pragma once

#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/linear_attention/gpu/rows.cuh"

namespace flbench::linear_attention {

/// The columns are permuted so that a lane has four neighbours from each of two rows. An Mma that
/// rounds moves the four as a vector and never branches, so its rows must be a multiple of four
/// wide.
template <class Mma>
class ValueTile {
 public:
  using Element = typename Mma::Element;

  struct alignas(2 * sizeof(typename Mma::Pair)) Four {
    typename Mma::Pair first, second;
  };

  /// The value column that a fragment's column stands for.
  __device__ static int column_of(int own) { return own % 8 / 2 * 4 + own / 8 * 2 + own % 2; }

  __device__ ValueTile(const Recurrence& p, int head, int first_column)
      : p_(p),
        first_(p.value_at(0, head) + first_column + lane() % 4 * 4),
        pitch_(p.heads * p.value_width),
        columns_(p.value_width - first_column - lane() % 4 * 4) {}

  /// Starts to copy the lane's elements to `own[0]` and `own[LOGICAL_WARP]`.
  __device__ void fetch(Operand operand, StepMask rows, Four* own) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (Mma::ROUNDS) {
        gpu::async_copy::start_if(has(rows, half),
                                  reinterpret_cast<float2*>(own + half * LOGICAL_WARP),
                                  p_.in<Element>(operand) + at(rows, half));
      } else {
        own[half * LOGICAL_WARP] = read(operand, rows, half);
      }
    }
  }

  __device__ static Fragment<Mma> fetched(const Four* own) {
    return joined(own[0], own[LOGICAL_WARP]);
  }

  __device__ Fragment<Mma> load(Operand operand, StepMask rows) const {
    return joined(read(operand, rows, 0), read(operand, rows, 1));
  }

  __device__ void store(void* data, StepMask rows, const Fragment<Mma>& fragment) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Four four = {fragment.pairs[half], fragment.pairs[half + 2]};
      if constexpr (Mma::ROUNDS) {
        Mma::store_if(has(rows, half), static_cast<Element*>(data) + at(rows, half), four.first,
                      four.second);
      } else if (has(rows, half)) {
        const float values[] = {four.first.x, four.first.y, four.second.x, four.second.y};
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          if (n < columns_) Any::write(data, p_.dtype, at(rows, half) + n, values[n]);
        }
      }
    }
  }

 private:
  __device__ static int step(int half) { return lane() / 4 + 8 * half; }
  __device__ static Fragment<Mma> joined(const Four& upper, const Four& lower) {
    return {{upper.first, lower.first, upper.second, lower.second}};
  }

  __device__ int64_t at(StepMask rows, int half) const {
    return first_ + uint64_t{static_cast<unsigned>(rows.row(step(half)))} * pitch_;
  }

  /// Not as a mask that `columns_` selects: ptxas 13.0 reuses that from a branch that was not
  /// taken.
  __device__ bool has(StepMask rows, int half) const {
    return rows.has(step(half)) && columns_ > 0;
  }

  __device__ Four read(Operand operand, StepMask rows, int half) const {
    Four four = {};
    if constexpr (Mma::ROUNDS) {
      Mma::load_if(has(rows, half), p_.in<Element>(operand) + at(rows, half), four.first,
                   four.second);
    } else if (has(rows, half)) {
      const auto one = [&](int n) {
        return n < columns_ ? Any::read(p_.inputs[operand], p_.dtype, at(rows, half) + n) : 0;
      };
      four = {{one(0), one(1)}, {one(2), one(3)}};
    }
    return four;
  }

  const Recurrence& p_;
  int64_t first_;
  unsigned pitch_;
  int columns_;  ///< From the lane's first to the row's end.
};

}  // namespace flbench::linear_attention
