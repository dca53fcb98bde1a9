// SPDX-License-Identifier: Apache-2.0
// A benchmark that is not an operator: a * b + c in two passes over memory, and in one.
//
//   flbench run multiply_add --plugin examples/my_benchmark.cpp
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>

#include "harness/check/output_check.h"
#include "harness/registry.h"

namespace {

using namespace flbench::harness;

constexpr int64_t ELEMENTS = 1 << 20;

class MultiplyAdd final : public Benchmark {
 public:
  MultiplyAdd(c10::Device backing, bool fused) : backing_(backing), fused_(fused) {}

  void setup() override { values_ = at::randn({3, ELEMENTS}, backing_); }

  Config config() const override {
    return {.work = {4.0 * sizeof(float) * ELEMENTS, 2.0 * ELEMENTS}};
  }

  void prepare(const Inputs& inputs) override {
    const at::Tensor rolled = values_.roll(int64_t{inputs.seed} + inputs.shuffle + inputs.edit, 1);
    a_ = rolled[0];
    b_ = rolled[1];
    c_ = rolled[2];
  }

  void run() override { result_ = fused_ ? c_.addcmul(a_, b_) : a_ * b_ + c_; }

  Validation validate(Extent /*extent*/) override {
    const at::Tensor product = a_.to(at::kDouble) * b_;
    return check_output(result_, {.value = product + c_, .slack = product.abs() * 0x1p-23});
  }

  flbench::spec::Tensors outputs() const override { return {result_}; }

  std::vector<CustomMetric> custom_metrics() const override {
    return {{"kernel.launches", fused_ ? 1.0 : 2.0, {"", "lower", "declared"}}};
  }

 private:
  c10::Device backing_;
  bool fused_;
  at::Tensor values_;
  at::Tensor a_, b_, c_;
  at::Tensor result_;
};

bool add(const char* variant, bool fused) {
  return register_benchmark(
      "multiply_add", "a * b + c, in two passes and in one", variant,
      [fused](c10::Device backing) { return std::make_unique<MultiplyAdd>(backing, fused); });
}

[[maybe_unused]] const bool IS_REGISTERED = add("baseline", false) && add("optimized", true);

}  // namespace
