// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/slicing.h"

namespace flbench::harness {

Tile Slice::of(c10::IntArrayRef sizes) const {
  Tile part{c10::DimVector(sizes.size(), 0), c10::DimVector(sizes)};
  for (size_t d = 0; d < std::min(sizes.size(), model.size()); ++d) {
    if (sizes[d] != model[d]) continue;
    part.starts[d] = tile.starts[d];
    part.sizes[d] = tile.sizes[d];
  }
  return part;
}

Slicing::Slicing(const TestCase& test_case, int64_t elements)
    : test_case_(test_case), rows_(test_case.primitive.row_slicing(test_case.arguments)) {
  const spec::Tensors& outputs = test_case.outputs;
  const auto is_like_first = [&](const at::Tensor& other) {
    return other.sizes() == outputs[0].sizes();
  };
  if (!test_case.updated.empty()) {
    for (size_t item = 0; item < outputs.size() / test_case.updated.size(); ++item) {
      add(outputs[item].sizes(), {}, elements);
    }
  } else if (rows_) {
    const at::Tensor& first = test_case.arguments[rows_->arguments[0]].toTensor();
    // A sum over no rows is still to be checked.
    add(first.sizes().slice(0, first.numel() == 0 ? 0 : rows_->dims), {},
        elements / std::max<int64_t>(1, rows_->row_elements));
  } else if (std::ranges::all_of(outputs, is_like_first)) {
    add(outputs[0].sizes(), test_case.primitive.coupled_dims(test_case.arguments), elements);
  } else {
    add({}, {}, elements);
  }
}

void Slicing::add(c10::IntArrayRef model, const std::vector<int64_t>& whole_dims,
                  int64_t elements) {
  count_ += tilings_.emplace_back(model, Tiling(model, whole_dims, elements)).second.count();
}

Slice Slicing::operator[](int64_t index) const {
  size_t item = 0;
  while (index >= tilings_[item].second.count()) index -= tilings_[item++].second.count();
  return {tilings_[item].first, tilings_[item].second[index],
          test_case_.updated.empty() ? std::nullopt : std::optional(item)};
}

int64_t Slicing::first_elements() const {
  if (count_ == 0) return 0;
  const Slice first = (*this)[0];
  int64_t elements = rows_ ? rows_->row_elements : 0;
  for (size_t i = 0; i < test_case_.outputs.size() / tilings_.size(); ++i) {
    const c10::IntArrayRef sizes = test_case_.outputs[output_of(first, i)].sizes();
    elements = std::max(elements, is_summed(i) ? c10::multiply_integers(sizes)
                                               : c10::multiply_integers(first.of(sizes).sizes));
  }
  return elements;
}

bool Slicing::cuts(const Slice& slice, Place place, const at::Tensor& argument) const {
  if (rows_) return std::ranges::count(rows_->arguments, place.argument) > 0;
  return argument.dim() == std::ssize(slice.model);
}

size_t Slicing::output_of(const Slice& slice, size_t reference) const {
  return reference * tilings_.size() + slice.item.value_or(0);
}

bool Slicing::is_summed(size_t output) const {
  return rows_ && std::ranges::count(rows_->summed_results, output) > 0;
}

}  // namespace flbench::harness
