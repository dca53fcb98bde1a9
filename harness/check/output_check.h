// SPDX-License-Identifier: Apache-2.0
// Compares an output with its fp64 reference, element by element, and says what went wrong.
#pragma once

#include "harness/benchmark.h"
#include "harness/check/tiles.h"

namespace flbench::harness {

/// A reference, and how far from it each element may lie.
struct Expected {
  Expected(const spec::Reference& reference, at::ScalarType dtype);

  at::Tensor value;
  at::Tensor allowed;
  double rms_limit;
  /// Unless 0, the most that the errors may use of what is allowed, as a root mean square.
  double rms_share = 0;
};

class OutputCheck {
 public:
  explicit OutputCheck(at::Tensor output) : output_(std::move(output)) {}

  void add(const Tile& tile, const Expected& expected);
  Validation finish() const;

 private:
  struct Element {
    std::vector<int64_t> index;
    double expected = 0;
    double actual = 0;
    double allowed = 0;
  };

  void note_failures(const Tile& tile, const Expected& expected, const at::Tensor& ratio);
  std::string diagnosis() const;
  double relative_rms() const;

  at::Tensor output_;
  int64_t checked_ = 0;
  int64_t wrong_ = 0;
  double worst_ratio_ = 0;  ///< Of error to what is allowed.
  double max_error_ = 0;
  double error_squares_ = 0;
  double value_squares_ = 0;
  double allowed_squares_ = 0;  ///< By the limits on the root mean square.
  double share_squares_ = 0;
  double allowed_share_squares_ = 0;
  Element worst_;
  Tile worst_tile_;
};

/// Of one validation for each output: the first failure, or else the worst of each figure.
Validation combine(std::vector<Validation> parts);
Validation finish_all(const std::vector<OutputCheck>& checks);

/// Why `output` cannot be compared with a result like `model`; empty if it can.
std::string mismatch(const at::Tensor& output, const at::Tensor& model);

/// All of the above for a benchmark's validate(). An element may be off by one unit in the last
/// place of the output's type, plus the reference's tolerance, which may be left undefined.
Validation check_output(const at::Tensor& output, const spec::Reference& reference);
/// The same, or for Extent::Spot, of a few thousand elements from a random place.
Validation check_output(const at::Tensor& output, const spec::Reference& reference, Extent extent);

}  // namespace flbench::harness
