// SPDX-License-Identifier: Apache-2.0
// A problem that Python defines by a reference, a check or both. python/flbench/_verify/problem.py
// is the other end.
#pragma once

#include "harness/check/global_switches.h"
#include "harness/check/output_check.h"
#include "harness/check/problem.h"
#include "harness/python/bridge.h"

namespace flbench::harness::python {

class FunctionProblem final : public Problem {
 public:
  /// `description` finds the case on Python's side. The reference is tried at once, so this throws
  /// BadProblem.
  FunctionProblem(const Json& description, c10::Device backing);

  spec::Stack draw(uint32_t seed, const std::string& distribution) override;
  std::vector<std::string> distributions() const override { return facts_.at("distributions"); }
  Role role(Place place) const override { return roles_.at(place.argument); }
  Shuffling shuffling() const override;
  Validation check(const Arguments& arguments, const spec::Tensors& outputs, Extent extent,
                   const Allowance& allowance) override;
  bool reference_holds(const Arguments& arguments) override;
  spec::Work work() const override;

 private:
  /// Runs a step of the reference's, whose failure is no variant's fault.
  template <class Action>
  auto on_reference(Action action) const;
  void bind(const Arguments& arguments) const;
  Validation compare(const spec::Tensors& outputs, Extent extent) const;

  Json description_;
  c10::Device backing_;
  GlobalSwitches switches_;
  Remote remote_;
  Json facts_;
  std::vector<Role> roles_;
};

}  // namespace flbench::harness::python
