// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/input_tensor.h"

#include <ATen/ops/cat.h>

#include <random>
#include <utility>

#include "harness/check/bits.h"

namespace flbench::harness {
namespace {

int64_t longest_dim(c10::IntArrayRef sizes) {
  return std::ranges::max_element(sizes) - sizes.begin();
}

}  // namespace

at::Tensor without_repeats(at::Tensor tensor) {
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.stride(d) == 0 && tensor.size(d) > 1) tensor = tensor.narrow(d, 0, 1);
  }
  return tensor;
}

InputTensor::InputTensor(const at::Tensor& tensor)
    : live_(tensor),
      target_(without_repeats(tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor)),
      source_(target_.clone(at::MemoryFormat::Contiguous)),
      dim_(longest_dim(source_.sizes())) {}

void InputTensor::swap_pair(uint32_t edit) {
  if (edit == 0) return;
  std::mt19937_64 random(edit);
  const auto count = static_cast<uint64_t>(source_.numel());
  const at::Tensor a = source_.view(-1)[static_cast<int64_t>(random() % count)];
  const at::Tensor b = source_.view(-1)[static_cast<int64_t>(random() % count)];
  const at::Tensor kept = a.clone();
  a.copy_(b);
  b.copy_(kept);
}

void InputTensor::refill(const Inputs& inputs) {
  if (source_.numel() == 0) return;
  swap_pair(std::exchange(edit_, inputs.edit));  // undoes the last edit
  swap_pair(edit_);
  // Multiples of a prime reach every shift before they repeat one.
  constexpr int64_t PRIME = 1999999973;
  const int64_t length = source_.size(dim_);
  shift_ = inputs.shuffle * PRIME % length;
  target_.narrow(dim_, 0, length - shift_).copy_(source_.narrow(dim_, shift_, length - shift_));
  target_.narrow(dim_, length - shift_, shift_).copy_(source_.narrow(dim_, 0, shift_));
}

void InputTensor::assign(const at::Tensor& values) {
  shift_ = 0;
  edit_ = 0;
  target_.copy_(source_.copy_(values.reshape_as(source_)));
}

at::Tensor InputTensor::trusted(const Tile& tile) const {
  if (live_.dim() == 0) return source_[0];
  const at::Tensor all = source_.expand_as(live_);
  if (shift_ == 0) return cut(all, tile);
  Tile head = tile;
  head.starts[dim_] = (tile.starts[dim_] + shift_) % all.size(dim_);
  head.sizes[dim_] = std::min(tile.sizes[dim_], all.size(dim_) - head.starts[dim_]);
  if (head.sizes[dim_] == tile.sizes[dim_]) return cut(all, head);
  Tile wrapped = tile;
  wrapped.starts[dim_] = 0;
  wrapped.sizes[dim_] -= head.sizes[dim_];
  return at::cat({cut(all, head), cut(all, wrapped)}, dim_);
}

at::Tensor InputTensor::trusted() const {
  return trusted({c10::DimVector(live_.dim(), 0), c10::DimVector(live_.sizes())});
}

bool InputTensor::is_intact() const {
  const int64_t head = source_.size(dim_) - shift_;
  return same_bits(target_.narrow(dim_, 0, head), source_.narrow(dim_, shift_, head)) &&
         same_bits(target_.narrow(dim_, head, shift_), source_.narrow(dim_, 0, shift_));
}

}  // namespace flbench::harness
