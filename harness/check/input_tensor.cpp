// SPDX-License-Identifier: Apache-2.0
#include "harness/check/input_tensor.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <random>
#include <utility>

#include "harness/testbed/allocation_watch.h"

namespace flbench::harness {
namespace {

/// A tensor's offset is kept modulo this many elements, which keeps its alignment.
constexpr int64_t ALIGNMENT = 512;

int64_t longest_dim(c10::IntArrayRef sizes) {
  return std::ranges::max_element(sizes) - sizes.begin();
}

at::Tensor distinct_elements(const at::Tensor& tensor) {
  return without_repeats(tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor);
}

/// From the first element to the last, with any gaps.
int64_t span_of(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  if (c10::multiply_integers(sizes) == 0) return 0;
  int64_t span = 1;
  for (size_t d = 0; d < sizes.size(); ++d) span += (sizes[d] - 1) * strides[d];
  return span;
}

void fill_with_poison(const at::Tensor& bytes) {
  bytes.view(at::kShort).fill_(POISON);
}

}  // namespace

at::Tensor without_repeats(at::Tensor tensor) {
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.stride(d) == 0 && tensor.size(d) > 1) tensor = tensor.narrow(d, 0, 1);
  }
  return tensor;
}

void InputTensor::replace(const at::Tensor& values) {
  const int64_t offset = values.storage_offset() % ALIGNMENT;
  if (live_.defined() && (live_.sizes() != values.sizes() || live_.strides() != values.strides() ||
                          live_.dtype() != values.dtype() || offset != offset_)) {
    live_.reset();
  }
  sizes_ = values.sizes();
  strides_ = values.strides();
  offset_ = offset;
  source_ = distinct_elements(values);
  owns_source_ = false;
  dim_ = longest_dim(source_.sizes());
  shift_ = 0;
  edit_ = 0;
}

void InputTensor::relocate() {
  const int64_t elements = offset_ + span_of(sizes_, strides_);
  const int64_t bytes = elements * source_.element_size();
  const bool is_pinned = source_.is_cpu() && source_.is_pinned();
  block_ = at::empty({2 * GUARD_BYTES + bytes + bytes % 2},
                     source_.options().dtype(at::kByte).pinned_memory(is_pinned));
  fill_with_poison(block_);
  // A storage of its own, so that the bands do not show in its size or its offset.
  const at::Tensor memory = at::from_blob(
      block_.data_ptr<uint8_t>() + GUARD_BYTES, {elements}, [block = block_](void* /*data*/) {},
      source_.options());
  live_ = memory.as_strided(sizes_, strides_, offset_).detach();
  target_ = distinct_elements(live_);
}

void InputTensor::own_source() {
  if (!std::exchange(owns_source_, true)) source_ = source_.clone();
}

void InputTensor::swap_pair(uint32_t edit) {
  if (edit == 0) return;
  own_source();
  std::mt19937_64 random(edit);
  const auto any_of = [&](const at::Tensor& tensor) {
    return tensor[static_cast<int64_t>(random() % static_cast<uint64_t>(tensor.size(0)))];
  };
  at::Tensor line = source_.movedim(dim_, -1);
  while (line.dim() > 1) line = any_of(line);
  const at::Tensor a = any_of(line);
  const at::Tensor b = any_of(line);
  const at::Tensor kept = a.clone();
  a.copy_(b);
  b.copy_(kept);
}

void InputTensor::refill(uint32_t shuffle, uint32_t edit) {
  if (!live_.defined()) relocate();
  if (source_.numel() == 0) return;
  swap_pair(std::exchange(edit_, edit));  // undoes the last edit
  swap_pair(edit_);
  // Multiples of a prime reach every shift before they repeat one.
  constexpr int64_t PRIME = 1999999973;
  const int64_t length = source_.size(dim_);
  shift_ = shuffle * PRIME % length;
  target_.narrow(dim_, 0, length - shift_).copy_(source_.narrow(dim_, shift_, length - shift_));
  target_.narrow(dim_, length - shift_, shift_).copy_(source_.narrow(dim_, 0, shift_));
}

void InputTensor::assign(const at::Tensor& values) {
  own_source();
  shift_ = 0;
  edit_ = 0;
  target_.copy_(source_.copy_(values.reshape_as(source_)));
}

at::Tensor InputTensor::trusted(const Tile& tile) const {
  if (sizes_.empty()) return source_[0];
  const at::Tensor all = source_.expand(sizes_);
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
  return trusted({c10::DimVector(sizes_.size(), 0), sizes_});
}

void InputTensor::compare_values(BitComparison& comparison) const {
  const int64_t head = source_.size(dim_) - shift_;
  comparison.add(target_.narrow(dim_, 0, head), source_.narrow(dim_, shift_, head));
  comparison.add(target_.narrow(dim_, head, shift_), source_.narrow(dim_, 0, shift_));
}

bool InputTensor::is_intact() const {
  BitComparison comparison;
  compare_values(comparison);
  return comparison.are_all_same();
}

InputTensor::Surroundings InputTensor::surroundings() const {
  const int64_t width = target_.element_size();
  const int64_t span = span_of(sizes_, strides_);
  const bool has_gaps = span > target_.numel();
  // Without gaps, all that is between the first and the last element can be skipped.
  const int64_t first = GUARD_BYTES + offset_ * width;
  const int64_t skipped = has_gaps ? 0 : span * width / 2 * 2;
  const at::Tensor found = at::cat({block_.slice(0, 0, first), block_.slice(0, first + skipped)});
  const at::Tensor expected = at::empty(found.sizes(), found.options());
  fill_with_poison(expected);
  if (has_gaps) {
    expected.view(target_.scalar_type())
        .as_strided(target_.sizes(), target_.strides(), first / width)
        .copy_(target_);
  } else if (span * width > skipped) {
    expected[first].copy_(found[first]);
  }
  return {first, first + skipped, found, expected};
}

void InputTensor::compare_surroundings(BitComparison& comparison) const {
  const Surroundings around = surroundings();
  comparison.add(around.found, around.expected);
}

bool InputTensor::take_stray_writes() {
  const auto [first, resumed, found, expected] = surroundings();
  if (found.equal(expected)) return false;
  block_.slice(0, 0, first).copy_(expected.slice(0, 0, first));
  block_.slice(0, resumed).copy_(expected.slice(0, first));
  return true;
}

}  // namespace flbench::harness
