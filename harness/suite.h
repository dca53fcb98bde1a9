// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <map>
#include <memory>

#include "harness/benchmark.h"

namespace flbench {
using Params =
    std::map<std::string, std::string>;  // as in reports/run/run.h, which needs nlohmann_json
}

namespace flbench::harness {

using Words = std::vector<std::string>;
using ParamLists = std::map<std::string, Words>;

/// The cases and variants that go by one benchmark's name.
class Suite {
 public:
  virtual ~Suite() = default;

  virtual std::string summary() const = 0;
  virtual Words variants(c10::Device backing) const = 0;
  /// Each parameter's usual or possible values.
  virtual ParamLists params(c10::Device /*backing*/) const { return {}; }
  /// The standard cases, with `chosen` values in place of theirs, and `to_verify` the edge cases
  /// too. Throws std::invalid_argument.
  virtual std::vector<Params> cases(const ParamLists& /*chosen*/, c10::Device /*backing*/,
                                    bool /*to_verify*/) const {
    return {Params()};
  }
  /// Whether a variant has code for this case's pass.
  virtual bool covers(const std::string& /*variant*/, const Params& /*params*/) const {
    return true;
  }
  /// Roughly the device memory that measuring a case takes.
  virtual double bytes_needed(const Params& /*params*/, size_t /*variants*/) const { return 0; }
  /// One for each variant, in order. They may share their inputs.
  virtual std::vector<std::unique_ptr<Benchmark>> make(const Params& params, const Words& variants,
                                                       c10::Device backing) const = 0;
};

}  // namespace flbench::harness
