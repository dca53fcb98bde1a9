// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/spec_benchmark.h"

#include "harness/check/bits.h"

namespace flbench::harness {

void SpecBenchmark::prepare(const Inputs& inputs) {
  inputs_ = inputs;
  runs_ = 0;
  fixture_.refill(inputs);
  bind();
}

void SpecBenchmark::run() {
  call();
  ++runs_;
}

spec::Tensors SpecBenchmark::outputs() const {
  if (!has_run()) return {};
  if (fixture_.test_case().updated.empty()) return results();
  return updated_tensors(primitive(), backing_arguments());
}

/// The reference knows one update in place, so the series is played again: its first step is
/// checked, and its last must end where the timed one did.
Validation SpecBenchmark::validate_repeats(Extent extent) {
  spec::Tensors timed = outputs();
  for (at::Tensor& output : timed) output = output.clone();
  const int runs = runs_;
  prepare(Inputs(inputs_));
  run();
  Validation validation = fixture_.validate(outputs(), extent, allowance_);
  while (runs_ < runs) run();
  if (validation.failure.empty() && !std::ranges::equal(timed, outputs(), same_bits)) {
    return {"the same updates, made again, end in other values"};
  }
  return validation;
}

Validation SpecBenchmark::validate(Extent extent) {
  if (runs_ > 1 && !fixture_.test_case().updated.empty()) return validate_repeats(extent);
  return fixture_.validate(outputs(), extent, allowance_);
}

}  // namespace flbench::harness
