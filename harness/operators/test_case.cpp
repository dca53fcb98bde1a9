// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/test_case.h"

namespace flbench::harness {

spec::Tensors updated_tensors(const spec::Primitive& primitive, spec::Args arguments) {
  spec::Tensors tensors;
  for (const size_t place : primitive.updated_arguments(arguments)) {
    for (const c10::IValue& item : arguments[place].toListRef()) tensors.push_back(item.toTensor());
  }
  return tensors;
}

TestCase::TestCase(const spec::Operator& op, const spec::Params& params)
    : op(op),
      problem(params, op.options),
      primitive(problem.is_backward() ? *op.backward : *op.forward),
      arguments(arguments_on(at::kMeta, 0)),
      updated(primitive.updated_arguments(arguments)),
      outputs(updated.empty() ? primitive.allocate(arguments)
                              : updated_tensors(primitive, arguments)) {}

spec::Stack TestCase::arguments_on(c10::Device device, uint32_t seed) const {
  spec::InputMaker maker(problem, device, seed);
  return op.arguments(problem, maker);
}

spec::Work TestCase::work() const {
  spec::Work work = primitive.work(arguments);
  for (const auto& [place, tensor] : tensors_among(arguments)) {
    work.bytes -= static_cast<double>(tensor.nbytes() - without_repeats(tensor).nbytes());
  }
  return work;
}

}  // namespace flbench::harness
