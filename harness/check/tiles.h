// SPDX-License-Identifier: Apache-2.0
// Cuts a tensor into pieces small enough to check in fp64.
#pragma once

#include <ATen/core/Tensor.h>

namespace flbench::harness {

struct Tile {
  c10::DimVector starts;
  c10::DimVector sizes;
};

/// The tile's part of a tensor of the tiling's shape.
at::Tensor cut(const at::Tensor& tensor, const Tile& tile);

class Tiling {
 public:
  /// Tiles have about `elements` each, and span all of every dimension in `whole_dims`.
  Tiling(c10::IntArrayRef shape, const std::vector<int64_t>& whole_dims, int64_t elements);

  /// 0 for an empty shape.
  int64_t count() const { return count_; }
  Tile operator[](int64_t index) const;

 private:
  int64_t tiles_along(size_t dim) const { return (shape_[dim] + steps_[dim] - 1) / steps_[dim]; }

  c10::DimVector shape_;
  c10::DimVector steps_;
  int64_t count_ = 0;
};

/// About how many elements Extent::Spot covers.
inline constexpr int64_t SPOT_ELEMENTS = 4096;

/// From 0 to `count` - 1.
int64_t random_index(int64_t count);

/// A tile of that size at a random place, in a shape that is not empty.
Tile random_spot(c10::IntArrayRef shape);

/// The tile size that a device works through fastest.
int64_t tile_elements(c10::Device backing);

}  // namespace flbench::harness
