// SPDX-License-Identifier: Apache-2.0
// Cuts a call into slices whose fp64 references are small, in the way that its spec allows.
#pragma once

#include "harness/check/tiles.h"
#include "harness/operators/test_case.h"

namespace flbench::harness {

struct Slice {
  /// The slice's part of a tensor. It takes all of each dimension that is not the model's.
  Tile of(c10::IntArrayRef sizes) const;

  c10::DimVector model;
  Tile tile;
  std::optional<size_t> item;  ///< Of every list.
};

class Slicing {
 public:
  /// Slices have about `elements` each.
  Slicing(const TestCase& test_case, int64_t elements);

  int64_t count() const { return count_; }
  Slice operator[](int64_t index) const;
  /// The size of the first slice's reference.
  int64_t first_elements() const;

  /// Otherwise every slice has all of it.
  bool cuts(const Slice& slice, Place place, const at::Tensor& argument) const;
  /// Which of the call's outputs a slice's reference with this index is for.
  size_t output_of(const Slice& slice, size_t reference) const;
  /// Whether that output is the sum of every slice's reference.
  bool is_summed(size_t output) const;

 private:
  void add(c10::IntArrayRef model, const std::vector<int64_t>& whole_dims, int64_t elements);

  const TestCase& test_case_;
  std::optional<spec::RowSlicing> rows_;
  std::vector<std::pair<c10::DimVector, Tiling>> tilings_;  ///< One, or one for each item.
  int64_t count_ = 0;
};

}  // namespace flbench::harness
