// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/operators/spec_benchmark.h"

namespace flbench::harness {

/// One variant of an operator, called as a model would call it: by its ATen name where it has one,
/// on flagos tensors. In a process without that device, our kernels are called as flbench.ops.
/// Where PyTorch has only a composition, `stock` is that composition, and its backward is
/// autograd's.
class OperatorBenchmark final : public SpecBenchmark {
 public:
  OperatorBenchmark(std::shared_ptr<Fixture> fixture, std::string variant);

  void setup() override;
  Validation validate(Extent extent) override;
  void teardown() override;
  std::string kernel() const override { return kernel_; }

 private:
  void bind() override;
  void call() override;
  spec::Tensors results() const override;

  bool is_aten_on_host() const;
  std::optional<spec::Tape> record() const;
  spec::Tensors compute();
  std::string kernel_that_ran() const;

  std::string variant_;
  spec::Tensors results_;
  std::string kernel_;
  std::optional<spec::Tape> tape_;
};

}  // namespace flbench::harness
