// SPDX-License-Identifier: Apache-2.0
// What the variants of one operator case share: the arguments, and the reference for them.
#pragma once

#include <random>

#include "backends/routing/routes.h"
#include "harness/check/output_check.h"
#include "harness/operators/input_tensor.h"
#include "ops_spec/common/operator.h"

namespace flbench::harness {

/// A case, with arguments on the meta device. Throws std::invalid_argument.
struct Blueprint {
  Blueprint(const spec::Operator& op, const spec::Params& params);

  spec::Stack arguments_on(c10::Device device, uint32_t seed) const;
  /// With each expanded input counted as the memory that it really takes.
  spec::Work work() const;

  const spec::Operator& op;
  spec::Problem problem;
  const spec::Primitive& primitive;
  spec::Stack arguments;
  spec::Tensors outputs;
};

class Fixture {
 public:
  Fixture(Blueprint blueprint, c10::Device host) : blueprint_(std::move(blueprint)), host_(host) {}

  const Blueprint& blueprint() const { return blueprint_; }
  const spec::Stack& host_arguments() const { return host_arguments_; }
  const spec::Stack& flagos_arguments() const { return flagos_arguments_; }

  void refill(const Inputs& inputs);
  /// Sends calls on the flagos device to this variant, until the next route().
  void route(const std::string& variant) { route_.emplace(variant); }
  /// Judges a call on the inputs of the last refill().
  Validation validate(const spec::Tensors& outputs, Extent extent);

 private:
  void generate(uint32_t seed);
  std::string misconduct(const spec::Tensors& outputs, Extent extent) const;
  std::vector<Expected> expect(const Tile* tile) const;
  Validation compare(const spec::Tensors& outputs, Extent extent);

  Blueprint blueprint_;
  c10::Device host_;
  spec::Stack host_arguments_;
  spec::Stack flagos_arguments_;
  std::map<size_t, InputTensor> tensors_;  ///< By place among the arguments.
  Inputs inputs_;
  std::optional<routing::StrictRoute> route_;
  /// Each tile's reference for `cached_for_`, kept for the next variant if the case is not huge.
  std::vector<std::vector<Expected>> cache_;
  Inputs cached_for_;
  std::mt19937_64 spots_{std::random_device()()};
};

}  // namespace flbench::harness
