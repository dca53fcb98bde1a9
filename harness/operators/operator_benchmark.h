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
  using TwinMaker = std::function<std::unique_ptr<Benchmark>()>;

  /// `from_python` is empty unless it is compared with Python functions.
  OperatorBenchmark(const std::shared_ptr<OperatorFixture>& fixture, std::string variant,
                    TwinMaker from_python);

  void setup() override;
  Validation validate(Extent extent) override;
  void teardown() override;
  std::string kernel() const override { return kernel_; }
  std::unique_ptr<Benchmark> called_from_python() const override {
    return from_python_ ? from_python_() : nullptr;
  }

 private:
  void bind() override;
  void call() override;
  spec::Tensors results() const override;

  bool is_aten_on_backing() const;
  std::optional<spec::Tape> record() const;
  spec::Tensors compute();
  std::string kernel_that_ran() const;

  std::string variant_;
  TwinMaker from_python_;
  /// Whether the flagos device is registered over the backing device. If not, the next are the
  /// backing device's.
  bool is_on_flagos_;
  spec::Stack flagos_arguments_;
  spec::Tensors results_;
  std::string kernel_;
  std::optional<spec::Tape> tape_;
};

}  // namespace flbench::harness
