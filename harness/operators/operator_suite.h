// SPDX-License-Identifier: Apache-2.0
// Makes a benchmark of each operator's spec.
#pragma once

#include "harness/operators/spec_benchmark.h"
#include "harness/suite.h"

namespace flbench::harness {

/// What the variants of one case share.
struct CaseFixtures {
  std::shared_ptr<OperatorFixture> own;
  std::shared_ptr<OperatorFixture> forward;  ///< For a forward, the same one.
  bool is_training_forward;
};

/// The Python functions that are variants of an operator.
struct PythonVariants {
  Words names;
  /// One of those, or a variant of the kernel table that is called as they are.
  std::function<std::unique_ptr<Benchmark>(const std::string& variant, const CaseFixtures&)> make;
};

/// `given` is for the forward's arguments.
std::unique_ptr<Suite> make_operator_suite(const spec::Operator& op, PythonVariants python = {},
                                           GivenInputs given = {});

}  // namespace flbench::harness
