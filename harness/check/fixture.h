// SPDX-License-Identifier: Apache-2.0
// What the variants of one case share: a problem, and its arguments in guarded memory. It checks
// what every call has to leave alone, and the problem checks the outputs.
#pragma once

#include "harness/check/problem.h"

namespace flbench::harness {

class Fixture {
 public:
  explicit Fixture(std::unique_ptr<Problem> problem) : problem_(std::move(problem)) {}

  Problem& problem() const { return *problem_; }
  const Arguments& arguments() const { return arguments_; }

  /// Throws LeftOut.
  void refill(const Inputs& inputs);
  /// Judges a call on the inputs of the last refill().
  Validation validate(const spec::Tensors& outputs, Extent extent, const Allowance& allowance = {});
  /// What a call has done to its inputs and should not have, as a reason; empty if nothing.
  std::string misuse_of_inputs();
  bool reference_holds() const { return problem_->reference_holds(arguments_); }

 private:
  void draw(const Inputs& inputs);
  void derive();
  std::string aliasing(const spec::Tensors& outputs) const;

  std::unique_ptr<Problem> problem_;
  Arguments arguments_;
  spec::Stack others_;  ///< The drawn arguments, with placeholders for the tensors.
  std::optional<Inputs> drawn_;
  int draws_ = 0;
};

/// A variant that is called on a fixture's arguments.
class FixtureBenchmark : public Benchmark {
 public:
  explicit FixtureBenchmark(std::shared_ptr<Fixture> fixture) : fixture_(std::move(fixture)) {}

  Config config() const override {
    return {.work = fixture_->problem().work(),
            .edits_everything = fixture_->problem().shuffling() == Shuffling::ByRedrawing};
  }
  std::vector<std::string> distributions() const override {
    return fixture_->problem().distributions();
  }
  bool reference_holds() override { return fixture_->reference_holds(); }

 protected:
  Fixture& fixture() const { return *fixture_; }

 private:
  std::shared_ptr<Fixture> fixture_;
};

}  // namespace flbench::harness
