// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "backends/routing/routes.h"
#include "harness/check/fixture.h"
#include "harness/operators/operator_problem.h"

namespace flbench::harness {

/// The variants of an operator also share the routes to its kernels.
class OperatorFixture final : public Fixture {
 public:
  OperatorFixture(TestCase test_case, c10::Device backing, GivenInputs given = {})
      : Fixture(
            std::make_unique<OperatorProblem>(std::move(test_case), backing, std::move(given))) {}

  const TestCase& test_case() const { return as_operator().test_case(); }
  c10::Device backing() const { return as_operator().backing(); }

  /// Sends calls on the flagos device to this variant, until the next route().
  void route(const std::string& variant) { route_.emplace(variant); }
  void unroute() { route_.reset(); }

 private:
  const OperatorProblem& as_operator() const { return static_cast<OperatorProblem&>(problem()); }

  std::optional<routing::StrictRoute> route_;
};

/// A variant of an operator, however it is called.
class SpecBenchmark : public FixtureBenchmark {
 public:
  SpecBenchmark(const std::shared_ptr<OperatorFixture>& fixture, bool is_held_as_stock)
      : FixtureBenchmark(fixture), fixture_(*fixture), allowance_{is_held_as_stock} {}

  void prepare(const Inputs& inputs) final;
  void run() final;
  Validation validate(Extent extent) override;
  spec::Tensors outputs() const final;

 protected:
  /// Gets ready for a call, now that the fixture has its inputs.
  virtual void bind() = 0;
  virtual void call() = 0;
  /// Of the last call, on the backing device.
  virtual spec::Tensors results() const = 0;

  OperatorFixture& shared() const { return fixture_; }
  const spec::Primitive& primitive() const { return fixture_.test_case().primitive; }
  const spec::Stack& backing_arguments() const { return fixture_.arguments().live; }
  const Inputs& inputs() const { return inputs_; }
  bool has_run() const { return runs_ > 0; }

 private:
  Validation validate_repeats(Extent extent);

  OperatorFixture& fixture_;
  Allowance allowance_;
  Inputs inputs_;
  int runs_ = 0;  ///< Since prepare().
};

}  // namespace flbench::harness
