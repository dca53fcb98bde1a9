// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/benchmark.h"
#include "harness/check/bits.h"
#include "harness/check/tiles.h"

namespace flbench::harness {

/// A tensor argument between two guard bands, and the values from which it is refilled before every
/// call. A shuffle rolls them along the longest dimension and an edit swaps two along it, so
/// whatever a problem drew stays in its domain.
class InputTensor {
 public:
  /// The values are never written to.
  explicit InputTensor(const at::Tensor& values) { replace(values); }

  /// Other values. The memory is kept if their layout is the same.
  void replace(const at::Tensor& values);
  /// Frees the values, to make room for the next.
  void drop_values() { source_.reset(); }
  /// Moves to new memory, which has the values' strides and alignment.
  void relocate();

  /// What kernels are given, after refill().
  const at::Tensor& live() const { return live_; }
  void refill(uint32_t shuffle, uint32_t edit);
  /// For a tensor that follows from the others: these values, as they are.
  void assign(const at::Tensor& values);

  /// What the live tensor should hold in a tile, whatever a kernel has done to it.
  at::Tensor trusted(const Tile& tile) const;
  at::Tensor trusted() const;
  bool is_intact() const;
  /// Whether anything was written around the elements or between them. That is then undone.
  bool take_stray_writes();
  /// The comparisons of is_intact() and take_stray_writes(), to be settled with other tensors'.
  void compare_values(BitComparison& comparison) const;
  void compare_surroundings(BitComparison& comparison) const;

 private:
  /// The block's bytes from its start to `first`, and from `resumed` to its end.
  struct Surroundings {
    int64_t first;
    int64_t resumed;
    at::Tensor found;
    at::Tensor expected;
  };

  Surroundings surroundings() const;
  void swap_pair(uint32_t edit);
  void own_source();

  c10::DimVector sizes_;
  c10::DimVector strides_;
  int64_t offset_ = 0;
  at::Tensor source_;  ///< Without the repeats of expanded dimensions, and of rank 1 at least.
  bool owns_source_ = false;
  at::Tensor block_;  ///< Bytes: a band, the live tensor's storage, and a band.
  at::Tensor live_;
  at::Tensor target_;  ///< `live_`, in the shape of `source_`.
  int64_t dim_ = 0;
  int64_t shift_ = 0;
  uint32_t edit_ = 0;
};

/// A view in which each expanded dimension has one element.
at::Tensor without_repeats(at::Tensor tensor);

}  // namespace flbench::harness
