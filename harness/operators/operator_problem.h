// SPDX-License-Identifier: Apache-2.0
// One case of an operator as a problem: its spec has the inputs, the reference and the tolerance.
#pragma once

#include "harness/check/output_check.h"
#include "harness/check/problem.h"
#include "harness/operators/slicing.h"
#include "ops_spec/common/properties.h"

namespace flbench::harness {

/// A caller's tensors, by their place among the arguments. For this seed, their values stand in for
/// the spec's.
struct GivenInputs {
  std::map<size_t, at::Tensor> tensors;
  uint32_t seed = 0;
};

class OperatorProblem final : public Problem {
 public:
  OperatorProblem(TestCase test_case, c10::Device backing, GivenInputs given = {});

  const TestCase& test_case() const { return test_case_; }
  c10::Device backing() const { return backing_; }

  spec::Stack draw(uint32_t seed, const std::string& distribution) override;
  std::vector<std::string> distributions() const override;
  Role role(Place place) const override;
  Shuffling shuffling() const override { return Shuffling::Freely; }
  void derive(spec::Stack& arguments) const override;
  /// What is held to stock's standard may leave out the results that are only saved for the
  /// backward.
  Validation check(const Arguments& arguments, const spec::Tensors& outputs, Extent extent,
                   const Allowance& allowance) override;
  /// On a distribution other than the standard one, only if stock is right.
  bool reference_holds(const Arguments& arguments) override;
  spec::Work work() const override { return test_case_.work(); }

 private:
  /// What a tile of one output should hold.
  struct Expectation {
    size_t output;
    Tile tile;
    Expected expected;
    at::Tensor stock_tolerance;
  };
  using Sink = std::function<void(const Expectation&)>;

  std::string misfit(const spec::Tensors& outputs, const spec::Tensors& models,
                     bool is_stock) const;
  Validation check_properties(const spec::PropertyPrimitive& primitive, const Arguments& arguments,
                              spec::Tensors outputs, Extent extent) const;
  /// Sums over slices are expected only if these are all the slices.
  void expect(const Arguments& arguments, const Slicing& slicing, int64_t first, int64_t end,
              const Sink& sink) const;

  TestCase test_case_;
  c10::Device backing_;
  GivenInputs given_;
  /// Each tile's reference for `cached_for_`, kept for the next variant if the case is not huge.
  std::vector<Expectation> cache_;
  std::optional<Inputs> cached_for_;
};

}  // namespace flbench::harness
