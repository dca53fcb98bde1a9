// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/blueprint.h"

#include "harness/operators/input_tensor.h"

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

spec::Tensors updated_tensors(const spec::Primitive& primitive, spec::Args arguments) {
  spec::Tensors tensors;
  for (const size_t place : primitive.updated_arguments(arguments)) {
    for (const c10::IValue& item : arguments[place].toListRef()) tensors.push_back(item.toTensor());
  }
  return tensors;
}

Blueprint::Blueprint(const spec::Operator& op, const spec::Params& params)
    : op(op),
      problem(params, op.options),
      primitive(problem.is_backward() ? *op.backward : *op.forward),
      arguments(arguments_on(at::kMeta, 0)),
      updated(primitive.updated_arguments(arguments)),
      outputs(updated.empty() ? primitive.allocate(arguments)
                              : updated_tensors(primitive, arguments)) {}

spec::Stack Blueprint::arguments_on(c10::Device device, uint32_t seed) const {
  spec::InputMaker maker(problem, device, seed);
  return op.arguments(problem, maker);
}

spec::Work Blueprint::work() const {
  spec::Work work = primitive.work(arguments);
  for (const auto& [place, tensor] : tensors_among(arguments)) {
    work.bytes -= static_cast<double>(tensor.nbytes() - without_repeats(tensor).nbytes());
  }
  return work;
}

}  // namespace flbench::harness
