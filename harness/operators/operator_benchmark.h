// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/operators/fixture.h"
#include "harness/operators/operator_family.h"

namespace flbench::harness {

/// One variant of an operator, called as a model would call it: by its ATen name where it has one,
/// on flagos tensors. A rival, if one is given, is called on host tensors instead.
class OperatorBenchmark final : public Benchmark {
 public:
  OperatorBenchmark(std::shared_ptr<Fixture> fixture, std::string variant, Rival rival)
      : fixture_(std::move(fixture)), variant_(std::move(variant)), rival_(std::move(rival)) {}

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
  Rival rival_;
  spec::Tensors results_;
  std::string kernel_;
};

}  // namespace flbench::harness
