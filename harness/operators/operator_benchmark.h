// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/operators/fixture.h"

namespace flbench::harness {

/// One variant of an operator, called as a model would call it: by its ATen name where it has one,
/// on flagos tensors.
class OperatorBenchmark final : public Benchmark {
 public:
  OperatorBenchmark(std::shared_ptr<Fixture> fixture, std::string variant)
      : fixture_(std::move(fixture)), variant_(std::move(variant)) {}

  void setup() override;
  Config config() const override { return {.work = fixture_->blueprint().work()}; }
  void prepare(const Inputs& inputs) override;
  void run() override;
  Validation validate(Extent extent) override;
  void teardown() override { results_.clear(); }
  spec::Tensors outputs() const override;
  std::string kernel() const override { return kernel_; }

 private:
  std::string kernel_that_ran() const;

  std::shared_ptr<Fixture> fixture_;
  std::string variant_;
  spec::Tensors results_;
  std::string kernel_;
};

}  // namespace flbench::harness
