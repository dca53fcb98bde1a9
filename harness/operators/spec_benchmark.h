// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/operators/fixture.h"

namespace flbench::harness {

/// A variant that is called on a fixture's arguments and judged by its reference.
class SpecBenchmark : public Benchmark {
 public:
  SpecBenchmark(std::shared_ptr<Fixture> fixture, bool is_held_as_stock)
      : fixture_(std::move(fixture)), is_held_as_stock_(is_held_as_stock) {}

  Config config() const override { return {.work = fixture_->blueprint().work()}; }
  void prepare(const Inputs& inputs) final;
  void run() final;
  Validation validate(Extent extent) override;
  spec::Tensors outputs() const final;

 protected:
  /// Gets ready for a call, now that the fixture has its inputs.
  virtual void bind() = 0;
  virtual void call() = 0;
  /// Of the last call, on the host.
  virtual spec::Tensors results() const = 0;

  Fixture& fixture() const { return *fixture_; }
  const spec::Primitive& primitive() const { return fixture_->blueprint().primitive; }
  const Inputs& inputs() const { return inputs_; }
  bool has_run() const { return runs_ > 0; }

 private:
  Validation validate_repeats(Extent extent);

  std::shared_ptr<Fixture> fixture_;
  bool is_held_as_stock_;
  Inputs inputs_;
  int runs_ = 0;  ///< Since prepare().
};

}  // namespace flbench::harness
