// SPDX-License-Identifier: Apache-2.0
// One variant of one case, as the harness drives it:
//
//   setup(), then many times over: prepare(), run(), validate(); then teardown()
//
// Only run() is timed. The harness warms up, synchronizes and flushes caches, so a benchmark does
// none of these.
#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <random>

#include "metrics/catalog.h"
#include "ops_spec/common/primitive.h"

namespace flbench::harness {

inline constexpr int MIN_WARMUP = 5;
inline constexpr int MIN_WARMUP_IF_COMPILED = 10;

struct Config {
  spec::Work work;            ///< Of one run(); zeros if unknown.
  std::optional<int> warmup;  ///< A count under the minimum is raised, with a warning.
  bool compiles = false;      ///< Whether an early run() compiles, tunes or captures anything.
  bool edits_everything =
      false;  ///< Whether another Inputs::edit changes more than a few elements.

  int min_warmup() const { return compiles ? MIN_WARMUP_IF_COMPILED : MIN_WARMUP; }
};

/// Names the inputs of a call. Equal names mean equal values, and any difference should change
/// them.
struct Inputs {
  uint32_t seed = 0;     ///< Another seed: other values, in other memory.
  uint32_t shuffle = 0;  ///< Another shuffle: the same memory, with nearly every element changed.
  uint32_t edit = 0;     ///< Another edit: a few elements changed.
  std::string distribution = {};  ///< Empty, or one of Benchmark::distributions().
  int mantissa_bits = 0;  ///< Unless 0, f32 values may be cut to so many, to explain a failure.

  bool operator==(const Inputs&) const = default;

  /// For a reference that cannot be had in slices: samples then take turns among three shuffles,
  /// whose references are worth keeping.
  Inputs among_few() const {
    return {seed, shuffle > 3 ? 1 + shuffle % 3 : shuffle, edit, distribution, mantissa_bits};
  }
};

/// One of a series of seeds that look unrelated to `seed` and to each other.
inline uint32_t derived_seed(uint32_t seed, uint32_t index) {
  return static_cast<uint32_t>(std::mt19937_64((uint64_t{index} << 32) + seed)());
}

/// From prepare(): the problem has no sound inputs of that distribution.
class LeftOut : public std::exception {};

/// The fault is the reference's or the inputs', so no variant is to be judged.
class BadProblem : public std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

enum class Extent {
  Everything,
  Spot,  ///< After a timed call, where a random part will do.
};

/// A failure past this many times the tolerance is no accident of rounding.
inline constexpr double GROSS_EXCESS = 2;

struct Validation {
  std::string failure;  ///< Empty if the result is right.
  metrics::Metrics accuracy;
  /// The worst error, in tolerances. It is infinite for a failure of any other kind.
  double excess = failure.empty() ? 0 : INFINITY;
  std::string warning = {};
};

struct CustomMetric {
  std::string key;  ///< category.metric_name
  double value;
  metrics::Info info;

  /// Why it cannot be reported; empty if it can.
  std::string invalid_reason() const {
    return metrics::builtin_catalog().contains(key) ? "is the harness's to measure"
                                                    : metrics::invalid_reason(key, info);
  }
};

class Benchmark {
 public:
  virtual ~Benchmark() = default;

  virtual void setup() {}
  /// Asked after setup().
  virtual Config config() const { return {}; }
  /// Puts these inputs in place, on the current stream.
  virtual void prepare(const Inputs& /*inputs*/) {}
  /// Throw routing::Declined to skip the case.
  virtual void run() = 0;
  /// Checks the last run(); see check_output(). It must fail if nothing has run.
  virtual Validation validate(Extent extent) = 0;
  virtual void teardown() {}

  /// What the last run() wrote, on the backing device. With these the harness can tell a replayed
  /// result, and one that is written after run() has returned.
  virtual spec::Tensors outputs() const { return {}; }
  /// The further trials that prepare() can make inputs for.
  virtual std::vector<std::string> distributions() const { return {}; }
  /// Asked after a failure on any but the standard inputs. If not, that call is not counted.
  virtual bool reference_holds() { return true; }
  /// The implementation that ran.
  virtual std::string kernel() const { return ""; }
  /// Asked before teardown().
  virtual std::vector<CustomMetric> custom_metrics() const { return {}; }
  /// Called before setup() if run() will be repeated after one prepare(), as the hot timer does.
  virtual void expect_repeats() {}
  /// If this C++ variant is compared with Python functions: itself, called as they are. That takes
  /// its place after the trials, where the cost of a call would be in the time.
  virtual std::unique_ptr<Benchmark> called_from_python() const { return nullptr; }
};

}  // namespace flbench::harness
