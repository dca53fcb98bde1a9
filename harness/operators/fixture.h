// SPDX-License-Identifier: Apache-2.0
// What the variants of one operator case share: the arguments, and the reference for them.
#pragma once

#include <random>

#include "backends/routing/routes.h"
#include "harness/check/output_check.h"
#include "harness/operators/input_tensor.h"
#include "harness/operators/slicing.h"

namespace flbench::harness {

/// A caller's tensors, by their place among the arguments. For this seed, their values stand in for
/// the spec's.
struct GivenInputs {
  std::map<size_t, at::Tensor> tensors;
  uint32_t seed = 0;
};

class Fixture {
 public:
  Fixture(Blueprint blueprint, c10::Device host, GivenInputs given = {});

  const Blueprint& blueprint() const { return blueprint_; }
  c10::Device host() const { return host_; }
  const spec::Stack& host_arguments() const { return host_arguments_; }
  /// Whether the flagos device is registered over this host. If not, the next are the host's.
  bool is_on_flagos() const { return is_on_flagos_; }
  const spec::Stack& flagos_arguments() const { return flagos_arguments_; }
  /// What the arguments should be, whatever a kernel has done to them.
  spec::Stack trusted_arguments() const;

  void refill(const Inputs& inputs);
  /// In place of refill(): these very arguments, which no kernel is given.
  void adopt(spec::Stack arguments);
  /// Sends calls on the flagos device to this variant, until the next route().
  void route(const std::string& variant) { route_.emplace(variant); }
  void unroute() { route_.reset(); }
  /// Judges a call on the inputs of the last refill(). What is held to stock's standard may leave
  /// out the results that are only saved for the backward.
  Validation validate(const spec::Tensors& outputs, Extent extent, bool is_stock = false);
  /// Which input a call has changed, as a reason; empty if none.
  std::string changed_input() const;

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
  const std::string& name_at(Place place) const;
  std::string misconduct(const spec::Tensors& outputs, Extent extent, bool is_stock) const;
  /// Sums over slices are expected only if these are all the slices.
  void expect(const Slicing& slicing, int64_t first, int64_t end, const Sink& sink) const;
  Validation compare(const spec::Tensors& outputs, Extent extent, bool is_stock);

  Blueprint blueprint_;
  c10::Device host_;
  GivenInputs given_;
  bool is_on_flagos_;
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
