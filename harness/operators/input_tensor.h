// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/benchmark.h"
#include "harness/check/tiles.h"

namespace flbench::harness {

/// A tensor argument, and a private copy from which it is refilled before every call. A shuffle
/// rolls the values along the longest dimension and an edit swaps two, so whatever a spec drew
/// stays in its domain, at the cost of one copy.
class InputTensor {
 public:
  explicit InputTensor(const at::Tensor& tensor);

  /// What kernels are given.
  const at::Tensor& live() const { return live_; }
  void refill(const Inputs& inputs);
  /// For a tensor that follows from the others: these values, as they are.
  void assign(const at::Tensor& values);
  /// What the live tensor should hold in a tile, whatever a kernel has done to it.
  at::Tensor trusted(const Tile& tile) const;
  at::Tensor trusted() const;
  bool is_intact() const;

 private:
  void swap_pair(uint32_t edit);

  at::Tensor live_;
  at::Tensor target_;  ///< `live_` without its expanded dimensions' repeats.
  at::Tensor source_;
  int64_t dim_ = 0;
  int64_t shift_ = 0;
  uint32_t edit_ = 0;
};

/// A view in which each expanded dimension has one element.
at::Tensor without_repeats(at::Tensor tensor);

}  // namespace flbench::harness
