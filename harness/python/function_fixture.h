// SPDX-License-Identifier: Apache-2.0
// The tensors of a benchmark that Python defines, and the reference for them.
#pragma once

#include <deque>

#include "harness/operators/input_tensor.h"
#include "harness/python/bridge.h"

namespace flbench::harness::python {

class FunctionFixture {
 public:
  /// `description` finds the case on Python's side. It has the "seed" for which the tensors are the
  /// caller's own, and for each tensor "names", "varied" and "mutated".
  explicit FunctionFixture(Json description) : description_(std::move(description)) {}

  void refill(Inputs inputs);
  spec::Stack arguments() const;
  Validation validate(const spec::Tensors& outputs, Extent extent);

 private:
  struct Truth {
    spec::Reference reference;
    at::ScalarType dtype;  ///< What the reference gives for the arguments as they are.
  };

  bool is(const char* property, size_t tensor) const { return description_.at(property)[tensor]; }
  void generate(uint32_t seed);
  const std::vector<Truth>& truths();
  std::string misconduct(const spec::Tensors& outputs, Extent extent);
  bool may_stand_for(at::ScalarType found, at::ScalarType expected) const;

  Json description_;
  std::optional<Remote> remote_;
  spec::Tensors given_;
  std::vector<InputTensor> tensors_;
  Inputs inputs_;
  std::deque<std::pair<Inputs, std::vector<Truth>>> known_;
};

}  // namespace flbench::harness::python
