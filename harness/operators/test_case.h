// SPDX-License-Identifier: Apache-2.0
// One case of an operator, before any memory is spent on it.
#pragma once

#include "harness/check/arguments.h"
#include "ops_spec/common/operator.h"

namespace flbench::harness {

/// The tensors that a call updates in place, list by list.
spec::Tensors updated_tensors(const spec::Primitive& primitive, spec::Args arguments);

/// A case, with arguments on the meta device. Throws std::invalid_argument.
struct TestCase {
  TestCase(const spec::Operator& op, const spec::Params& params);

  spec::Stack arguments_on(c10::Device device, uint32_t seed) const;
  /// With each expanded input counted as the memory that it really takes.
  spec::Work work() const;

  const spec::Operator& op;
  spec::Problem problem;
  const spec::Primitive& primitive;
  spec::Stack arguments;
  std::vector<size_t> updated;  ///< The arguments whose items are the outputs.
  spec::Tensors outputs;
};

}  // namespace flbench::harness
