// SPDX-License-Identifier: Apache-2.0
// Moves 16 columns of a chunk's values or results, as a square of steps by columns.
#pragma once

#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/linear_attention/gpu/rows.cuh"

namespace flbench::linear_attention {

/// The columns are shuffled so that a lane has four neighbours from each of two rows. An Engine
/// that rounds moves the four at once and never branches, so its rows must be whole fours.
template <class E>
class Strip {
 public:
  using Element = typename E::Element;

  struct alignas(2 * sizeof(typename E::Pair)) Four {
    typename E::Pair first, second;
  };

  /// The value column of a square's own.
  __device__ static int column_of(int own) { return own % 8 / 2 * 4 + own / 8 * 2 + own % 2; }

  __device__ Strip(const Recurrence& p, int head, int first_column)
      : p_(p),
        first_(p.value_at(0, head) + first_column + own_lane() % 4 * 4),
        pitch_(p.heads * p.value_width),
        columns_(p.value_width - first_column - own_lane() % 4 * 4) {}

  /// Starts to copy the lane's share to `own[0]` and `own[TEAM]`.
  __device__ void fetch(Operand operand, Picks rows, Four* own) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (E::ROUNDS) {
        gpu::async_copy::start_if(has(rows, half), reinterpret_cast<float2*>(own + half * TEAM),
                                  p_.in<Element>(operand) + at(rows, half));
      } else {
        own[half * TEAM] = read(operand, rows, half);
      }
    }
  }

  __device__ static Square<E> fetched(const Four* own) { return joined(own[0], own[TEAM]); }

  __device__ Square<E> load(Operand operand, Picks rows) const {
    return joined(read(operand, rows, 0), read(operand, rows, 1));
  }

  __device__ void store(void* data, Picks rows, const Square<E>& square) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Four four = {square.pairs[half], square.pairs[half + 2]};
      if constexpr (E::ROUNDS) {
        E::store_if(has(rows, half), static_cast<Element*>(data) + at(rows, half), four.first,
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
  __device__ static int step(int half) { return own_lane() / 4 + 8 * half; }
  __device__ static Square<E> joined(const Four& upper, const Four& lower) {
    return {{upper.first, lower.first, upper.second, lower.second}};
  }

  __device__ int64_t at(Picks rows, int half) const {
    return first_ + uint64_t{static_cast<unsigned>(rows.row(step(half)))} * pitch_;
  }

  /// Not as a mask that `columns_` selects: ptxas 13.0 reuses that from a branch that was not
  /// taken.
  __device__ bool has(Picks rows, int half) const { return rows.has(step(half)) && columns_ > 0; }

  __device__ Four read(Operand operand, Picks rows, int half) const {
    Four four = {};
    if constexpr (E::ROUNDS) {
      E::load_if(has(rows, half), p_.in<Element>(operand) + at(rows, half), four.first,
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
