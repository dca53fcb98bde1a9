// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/operator_benchmark.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include "backends/device/flagos.h"
#include "backends/routing/counts.h"
#include "backends/routing/kernel_table.h"

namespace flbench::harness {
namespace {

/// The gradient of each leaf. It runs on this thread, so the time holds no handover to another.
spec::Tensors sweep(const spec::Tape& tape, bool keep) {
  const c10::AutogradState before = c10::AutogradState::get_tls_state();
  const auto restore = c10::make_scope_exit([&] { c10::AutogradState::set_tls_state(before); });
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  std::vector<at::Tensor> wanted;
  std::ranges::copy_if(tape.leaves, std::back_inserter(wanted), &at::Tensor::defined);
  const std::vector<at::Tensor> found =
      torch::autograd::grad({tape.outputs.begin(), tape.outputs.end()}, wanted,
                            {tape.seeds.begin(), tape.seeds.end()}, keep);
  spec::Tensors gradients;
  auto next = found.begin();
  for (const at::Tensor& leaf : tape.leaves) gradients.push_back(leaf.defined() ? *next++ : leaf);
  return gradients;
}

}  // namespace

OperatorBenchmark::OperatorBenchmark(const std::shared_ptr<OperatorFixture>& fixture,
                                     std::string variant, TwinMaker from_python)
    : SpecBenchmark(fixture, variant == routing::STOCK),
      variant_(std::move(variant)),
      from_python_(std::move(from_python)),
      is_on_flagos_(device::is_registered_over(fixture->backing().type())) {}

void OperatorBenchmark::setup() {
  const std::string& op = primitive().name();
  if (!routing::has_variant(op, variant_))
    throw routing::Declined(op, variant_, "it has no kernel for this pass");
  const char* reason = primitive().aten_unsupported_reason(shared().test_case().arguments);
  if (variant_ == routing::STOCK && reason != nullptr)
    throw routing::Declined(op, variant_, reason);
}

void OperatorBenchmark::bind() {
  teardown();
  shared().route(variant_);
  flagos_arguments_ =
      with_tensors(backing_arguments(), [&](Place /*place*/, const at::Tensor& tensor) {
        return is_on_flagos_ ? device::flagos_view(tensor) : tensor;
      });
  if (!primitive().includes_forward()) tape_ = record();
  if (kernel_.empty()) routing::reset_counts();
}

void OperatorBenchmark::teardown() {
  results_.clear();
  tape_.reset();
  flagos_arguments_.clear();
}

/// A composite goes there so that stock does not pay the device's toll for each of its parts.
bool OperatorBenchmark::is_aten_on_backing() const {
  return variant_ == routing::STOCK && primitive().aten_op() != nullptr &&
         (primitive().aten().is_composite || !is_on_flagos_);
}

std::optional<spec::Tape> OperatorBenchmark::record() const {
  if (variant_ != routing::STOCK) return std::nullopt;
  // Once the device is registered, autograd no longer runs on plain GPU tensors.
  return primitive().record_stock(shared().backing().is_cpu() ? backing_arguments()
                                                              : flagos_arguments_);
}

spec::Tensors OperatorBenchmark::compute() {
  if (tape_) return sweep(*tape_, /*keep=*/true);
  if (const auto tape = primitive().includes_forward() ? record() : std::nullopt) {
    spec::Tensors results = sweep(*tape, /*keep=*/false);
    for (const at::Tensor& output : tape->outputs) results.push_back(output.detach());
    return results;
  }
  const c10::OperatorHandle* aten = primitive().aten_op();
  if (variant_ == routing::STOCK && !primitive().declaration().stock_saves) {
    spec::Tensors results = primitive().stock(backing_arguments());
    results.pop_back_n(primitive().declaration().saved_results);
    return results;
  }
  if (is_aten_on_backing()) {
    const spec::Args all = backing_arguments();  // of which the last may be ours alone
    return spec::call_boxed(*aten, all.slice(0, aten->schema().arguments().size()).vec());
  }
  spec::Stack stack = flagos_arguments_;
  const bool is_leaf = aten != nullptr && !primitive().aten().is_composite && is_on_flagos_;
  if (!is_leaf) stack.emplace_back(variant_);
  return spec::call_boxed(is_leaf ? *aten : primitive().library_op(), std::move(stack));
}

void OperatorBenchmark::call() {
  results_.clear();  // first, so that back-to-back calls reuse one buffer
  results_ = compute();
}

spec::Tensors OperatorBenchmark::results() const {
  spec::Tensors outputs = results_;
  for (at::Tensor& output : outputs) {
    if (output.defined() && output.is_privateuseone()) output = device::backing_view(output);
  }
  if (!is_on_flagos_ && variant_ != routing::STOCK) {
    primitive().match_aten(shared().test_case().arguments, outputs, shared().backing().type());
  }
  return outputs;
}

/// Asked of the router's counts, so that no variant is credited with another's work.
std::string OperatorBenchmark::kernel_that_ran() const {
  if (tape_ || (variant_ == routing::STOCK && primitive().includes_forward())) return "autograd";
  if (is_aten_on_backing()) return primitive().aten_op()->operator_name().name;
  if (variant_ == routing::STOCK && !primitive().declaration().stock_saves) return "composition";
  const std::string& op = primitive().name();
  for (const auto& [outcome, calls] : routing::counts()) {
    const bool is_own =
        variant_ == routing::AUTO || outcome->variant == routing::counted_as(variant_);
    if (outcome->op == op && is_own && !outcome->declined) return outcome->detail;
  }
  throw std::runtime_error("the call did not reach this variant's kernel");
}

Validation OperatorBenchmark::validate(Extent extent) {
  if (kernel_.empty() && has_run()) kernel_ = kernel_that_ran();
  return SpecBenchmark::validate(extent);
}

}  // namespace flbench::harness
