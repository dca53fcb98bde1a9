// SPDX-License-Identifier: Apache-2.0
// What the variants of one operator case share: the arguments, and the reference for them.
#pragma once

#include <random>

#include "backends/routing/routes.h"
#include "harness/check/output_check.h"
#include "harness/operators/input_tensor.h"
#include "harness/operators/slicing.h"

namespace flbench::harness {

class Fixture {
 public:
  Fixture(Blueprint blueprint, c10::Device host);

  const Blueprint& blueprint() const { return blueprint_; }
  c10::Device host() const { return host_; }
  const spec::Stack& host_arguments() const { return host_arguments_; }
  const spec::Stack& flagos_arguments() const { return flagos_arguments_; }

  void refill(const Inputs& inputs);
  /// Sends calls on the flagos device to this variant, until the next route().
  void route(const std::string& variant) { route_.emplace(variant); }
  /// Judges a call on the inputs of the last refill().
  Validation validate(const spec::Tensors& outputs, Extent extent, bool is_stock = false);

 private:
  /// What a tile of one output should hold.
  struct Expectation {
    size_t output;
    Tile tile;
    Expected expected;
    at::Tensor stock_slack;
  };
  using Sink = std::function<void(const Expectation&)>;

  void generate(uint32_t seed);
  std::string misconduct(const spec::Tensors& outputs, Extent extent, bool is_stock) const;
  /// Sums over slices are expected only if these are all the slices.
  void expect(const Slicing& slicing, int64_t first, int64_t end, const Sink& sink) const;
  Validation compare(const spec::Tensors& outputs, Extent extent, bool is_stock);

  Blueprint blueprint_;
  c10::Device host_;
  spec::Stack host_arguments_;
  spec::Stack flagos_arguments_;
  std::map<Place, InputTensor> tensors_;
  Inputs inputs_;
  std::optional<routing::StrictRoute> route_;
  /// Each tile's reference for `cached_for_`, kept for the next variant if the case is not huge.
  std::vector<Expectation> cache_;
  Inputs cached_for_;
  std::mt19937_64 spots_{std::random_device()()};
};

}  // namespace flbench::harness
