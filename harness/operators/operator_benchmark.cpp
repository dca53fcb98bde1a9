// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/operator_benchmark.h"

#include "backends/device/flagos.h"
#include "backends/routing/counts.h"
#include "backends/routing/kernel_table.h"

namespace flbench::harness {

void OperatorBenchmark::setup() {
  const std::string& op = fixture_->blueprint().primitive.name();
  if (!routing::has_variant(op, variant_))
    throw routing::Declined(op, variant_, "it has no kernel for this pass");
}

void OperatorBenchmark::prepare(const Inputs& inputs) {
  results_.clear();
  fixture_->refill(inputs);
  fixture_->route(variant_);
  if (kernel_.empty()) routing::reset_counts();
}

void OperatorBenchmark::run() {
  results_.clear();  // first, so that back-to-back calls reuse one buffer
  const spec::Primitive& primitive = fixture_->blueprint().primitive;
  spec::Stack stack = fixture_->flagos_arguments();
  const c10::OperatorHandle* aten = primitive.aten_op();
  if (aten == nullptr) stack.emplace_back(variant_);
  results_ = spec::call_boxed(aten != nullptr ? *aten : primitive.library_op(), std::move(stack));
}

spec::Tensors OperatorBenchmark::outputs() const {
  spec::Tensors outputs = results_;
  for (at::Tensor& output : outputs) {
    if (output.defined() && output.is_privateuseone()) output = device::host_view(output);
  }
  return outputs;
}

/// Asked of the router's counts, so that no variant is credited with another's work.
std::string OperatorBenchmark::kernel_that_ran() const {
  const std::string& op = fixture_->blueprint().primitive.name();
  for (const auto& [outcome, calls] : routing::counts()) {
    if (outcome->op == op && outcome->variant == variant_ && !outcome->declined)
      return outcome->detail;
  }
  throw std::runtime_error("the call did not reach this variant's kernel");
}

Validation OperatorBenchmark::validate(Extent extent) {
  if (kernel_.empty() && !results_.empty()) kernel_ = kernel_that_ran();
  return fixture_->validate(outputs(), extent);
}

}  // namespace flbench::harness
