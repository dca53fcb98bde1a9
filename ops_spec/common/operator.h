// SPDX-License-Identifier: Apache-2.0
// An operator as the harness sees it: a forward and a backward primitive, with inputs and cases.
#pragma once

#include "ops_spec/common/primitive.h"
#include "ops_spec/common/problem.h"

namespace flbench::spec {

/// Cases give a shape and options. Those that name no dtype or pass stand for every one.
struct Operator {
  std::string summary;
  const Primitive* forward;
  const Primitive* backward;
  std::vector<Option> options;
  /// The arguments of the problem's pass. Throws std::invalid_argument if its options do not suit
  /// its shape.
  Stack (*arguments)(const Problem& problem, InputMaker& make);
  std::vector<Params> standard_cpu_cases;
  std::vector<Params> standard_gpu_cases;
  /// Checked by `flbench verify` besides the standard ones, along with common_edge_cases().
  std::vector<Params> edge_cases;
};

/// Adds an operator under its forward's name, with the `layout` option. Returns true, so that it
/// can initialize a static.
bool define(Operator op);

const std::map<std::string, Operator>& operators();

/// Empty, single and odd sizes, more rows than a grid's y can hold, and every layout.
std::vector<Params> common_edge_cases();

/// The spacing of fp32 numbers at 1, the unit in which slack is usually given.
inline constexpr double F32_EPSILON = 0x1p-23;

double epsilon(at::ScalarType dtype);

}  // namespace flbench::spec
