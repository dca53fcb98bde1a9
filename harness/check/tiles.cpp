// SPDX-License-Identifier: Apache-2.0
#include "harness/check/tiles.h"

#include <ATen/Parallel.h>

#include <random>

namespace flbench::harness {

at::Tensor cut(const at::Tensor& tensor, const Tile& tile) {
  int64_t offset = tensor.storage_offset();
  for (int64_t d = 0; d < tensor.dim(); ++d) offset += tile.starts[d] * tensor.stride(d);
  return tensor.as_strided(tile.sizes, tensor.strides(), offset);
}

Tiling::Tiling(c10::IntArrayRef shape, const std::vector<int64_t>& whole_dims, int64_t elements)
    : shape_(shape), steps_(shape) {
  if (c10::multiply_integers(shape) == 0) return;
  count_ = 1;
  const auto rank = static_cast<int64_t>(shape.size());
  for (int64_t d = 0; d < rank; ++d) {
    if (std::ranges::any_of(whole_dims, [&](int64_t dim) { return dim == d || dim == d - rank; })) {
      continue;
    }
    steps_[d] = 1;
    steps_[d] = std::clamp<int64_t>(elements / c10::multiply_integers(steps_), 1, shape[d]);
    count_ *= tiles_along(d);
  }
}

Tile Tiling::operator[](int64_t index) const {
  Tile tile{shape_, shape_};
  for (size_t d = shape_.size(); d-- > 0;) {
    tile.starts[d] = index % tiles_along(d) * steps_[d];
    tile.sizes[d] = std::min(steps_[d], shape_[d] - tile.starts[d]);
    index /= tiles_along(d);
  }
  return tile;
}

int64_t random_index(int64_t count) {
  thread_local std::mt19937_64 random{std::random_device()()};
  return std::uniform_int_distribution<int64_t>(0, count - 1)(random);
}

Tile random_spot(c10::IntArrayRef shape) {
  const Tiling tiling(shape, {}, SPOT_ELEMENTS);
  return tiling[random_index(tiling.count())];
}

int64_t tile_elements(c10::Device backing) {
  // On a CPU, one grain of ATen's for each thread stays in that thread's cache.
  return backing.is_cpu() ? int64_t{32768} * at::get_num_threads() : int64_t{1} << 24;
}

}  // namespace flbench::harness
