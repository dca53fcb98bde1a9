// SPDX-License-Identifier: Apache-2.0
#include "harness/check/arguments.h"

namespace flbench::harness {

std::map<Place, at::Tensor> tensors_among(spec::Args arguments) {
  std::map<Place, at::Tensor> tensors;
  with_tensors(arguments,
               [&](Place place, const at::Tensor& tensor) { return tensors[place] = tensor; });
  return tensors;
}

spec::Stack with_tensors(spec::Args arguments,
                         const std::function<at::Tensor(Place, const at::Tensor&)>& convert,
                         std::optional<size_t> only_item) {
  spec::Stack result = arguments.vec();
  for (size_t i = 0; i < result.size(); ++i) {
    if (spec::tensor_or_none(result[i]).defined()) result[i] = convert({i}, result[i].toTensor());
    if (!result[i].isTensorList()) continue;
    const std::vector<at::Tensor> items = result[i].toTensorVector();
    std::vector<at::Tensor> converted;
    for (size_t item = 0; item < items.size(); ++item) {
      if (only_item.value_or(item) == item) converted.push_back(convert({i, item}, items[item]));
    }
    result[i] = converted;
  }
  return result;
}

Arguments Arguments::of(spec::Stack values) {
  Arguments arguments{std::move(values)};
  for (const auto& [place, tensor] : tensors_among(arguments.live))
    arguments.tensors.emplace(place, tensor);
  return arguments;
}

spec::Stack Arguments::trusted() const {
  return with_tensors(
      live, [&](Place place, const at::Tensor& /*live*/) { return tensors.at(place).trusted(); });
}

}  // namespace flbench::harness
