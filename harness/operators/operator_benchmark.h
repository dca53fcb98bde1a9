// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/operators/fixture.h"

namespace flbench::harness {

/// One variant of an operator, called as a model would call it: by its ATen name where it has one,
/// on flagos tensors. Where PyTorch has only a composition, `stock` is that composition, and its
/// backward is autograd's.
class OperatorBenchmark final : public Benchmark {
 public:
  OperatorBenchmark(std::shared_ptr<Fixture> fixture, std::string variant)
      : fixture_(std::move(fixture)), variant_(std::move(variant)) {}

  void setup() override;
  Config config() const override { return {.work = fixture_->blueprint().work()}; }
  void prepare(const Inputs& inputs) override;
  void run() override;
  Validation validate(Extent extent) override;
  void teardown() override;
  spec::Tensors outputs() const override;
  std::string kernel() const override { return kernel_; }

 private:
  const spec::Primitive& primitive() const { return fixture_->blueprint().primitive; }
  bool is_stock_composite() const;
  std::optional<spec::Tape> record() const;
  spec::Tensors call();
  std::string kernel_that_ran() const;
  Validation validate_repeats(Extent extent);

  std::shared_ptr<Fixture> fixture_;
  std::string variant_;
  spec::Tensors results_;
  std::string kernel_;
  std::optional<spec::Tape> tape_;
  Inputs inputs_;
  int runs_ = 0;  ///< Since prepare().
};

}  // namespace flbench::harness
