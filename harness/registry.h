// SPDX-License-Identifier: Apache-2.0
// Every benchmark that the harness knows. Operators are there by virtue of their specs, and others
// add themselves as their library loads.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "harness/benchmark.h"

namespace flbench {
using Params =
    std::map<std::string, std::string>;  // as in reports/run.h, which needs nlohmann_json
}

namespace flbench::harness {

using Words = std::vector<std::string>;
using ParamLists = std::map<std::string, Words>;

/// The cases and variants that go by one benchmark's name.
class Family {
 public:
  virtual ~Family() = default;

  virtual std::string summary() const = 0;
  virtual Words variants(c10::Device host) const = 0;
  /// Each parameter's usual or possible values.
  virtual ParamLists params(c10::Device /*host*/) const { return {}; }
  /// The standard cases, with `chosen` values in place of theirs, and `to_verify` the edge cases
  /// too. Throws std::invalid_argument.
  virtual std::vector<Params> cases(const ParamLists& /*chosen*/, c10::Device /*host*/,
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
                                                       c10::Device host) const = 0;
};

const std::map<std::string, std::unique_ptr<Family>>& families();
/// Throws std::invalid_argument.
const Family& family(const std::string& name);

/// Adds a family, or replaces the one of that name.
void set_family(const std::string& name, std::unique_ptr<Family> family);

/// The timer for a benchmark where none is asked for. It is cold unless it has been set.
std::string usual_timer(const std::string& name);
void set_usual_timer(const std::string& name, const std::string& timer);

using BenchmarkFactory = std::function<std::unique_ptr<Benchmark>(c10::Device host)>;

/// Adds one variant of a benchmark that has no parameters. The factory should only construct: heavy
/// work belongs in setup(). Returns true, so that it can initialize a static.
bool register_benchmark(const std::string& name, const std::string& summary,
                        const std::string& variant, BenchmarkFactory factory);

/// Throws std::invalid_argument if a registration was refused, which it cannot do itself.
void check_registrations();

}  // namespace flbench::harness
