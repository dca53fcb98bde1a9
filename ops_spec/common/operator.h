// SPDX-License-Identifier: Apache-2.0
// An operator as the harness sees it: a forward and a backward primitive, with inputs and cases.
#pragma once

#include <functional>
#include <source_location>

#include "ops_spec/common/call.h"
#include "ops_spec/common/primitive.h"
#include "ops_spec/common/problem.h"

namespace flbench::spec {

/// Cases give a shape and options. Those that name no dtype or pass stand for every one.
struct Operator {
  std::string summary;
  const Primitive* forward;
  const Primitive* backward;  ///< Null if it has none.
  std::vector<Option> options;
  /// The arguments of the problem's pass. Throws std::invalid_argument if its options do not suit
  /// its shape.
  std::function<Stack(const Problem& problem, InputMaker& make)> arguments;
  std::vector<Params> standard_cpu_cases;
  std::vector<Params> standard_gpu_cases;
  /// Checked by `flbench verify` besides the standard ones, along with common_edge_cases().
  std::vector<Params> edge_cases;
  /// More of them, for what only a GPU kernel does and a CPU would be slow to check.
  std::vector<Params> gpu_edge_cases = {};
  /// Options that change only the values. Every case is also verified with each, in its own shape.
  /// Left empty, they are the choices of the option `values`, if there is one.
  std::vector<Params> value_cases = {};

  /// The case that a real call amounts to, but for its pass; nothing if no case is like it. An
  /// option that has the name of a string argument is set from that, and others' options are
  /// ignored.
  std::function<std::optional<Params>(const RecordedCall& call)> case_of = case_of_first_tensor;
  /// ATen operators that flbench.capture() records as this one, besides the primitives' own. A name
  /// that ends in _backward is of the backward.
  std::vector<std::string> also_stands_for = {};
  /// Its baseline is slow at a model's sizes, so flbench.capture() records ATen's calls on request.
  bool is_captured_on_request = false;
  /// Arguments that have a default, and that a Python variant need not take even where a case gives
  /// them another value. For any other such argument, the variant skips that case.
  std::vector<std::string> implied_arguments = {};
  /// Those that flbench.ops takes by keyword, although the schema has them by position.
  std::vector<std::string> keyword_arguments = {};
  /// The spec's file, whose opening comment says what kernels see. define() sets it.
  std::string source = {};
};

/// Adds an operator under its forward's name, with the `layout` option. Returns true, so that it
/// can initialize a static.
bool define(Operator op, std::source_location where = std::source_location::current());

const std::map<std::string, Operator>& operators();

/// Throws std::invalid_argument.
const Operator& operator_named(const std::string& name);

/// What `op.case_of` gives, in the spelling of a run file.
std::optional<Params> case_of(const Operator& op, const RecordedCall& call);

/// Empty, single and odd sizes, more rows than a grid's y can hold, and every layout.
std::vector<Params> common_edge_cases();

/// A few rows on both sides of each width at which a row kernel changes its plan.
std::vector<Params> width_edge_cases();

/// Enough rows, of even and odd widths, that a grid which fills a GPU goes round several times.
std::vector<Params> tall_edge_cases();

/// One case for each shape, with the same options.
std::vector<Params> cases_of(std::initializer_list<const char*> shapes, const Params& options = {});

std::vector<Params> operator+(std::vector<Params> cases, const std::vector<Params>& more);

/// The spacing of fp32 numbers at 1, the unit in which tolerance is usually given.
inline constexpr double F32_EPSILON = 0x1p-23;

/// As an element's tolerance: it may be anything, even a NaN. An infinite tolerance does not mean
/// that, since a formula gives one wherever the value is infinite.
inline constexpr double UNCHECKED = std::numeric_limits<double>::max();

double epsilon(at::ScalarType dtype);

/// The relative error of a sum of `count` terms in fp32, which grows as a random walk does.
double summing_error(int64_t count);

/// What an intermediate value loses if it is stored as `dtype`, as PyTorch stores them between the
/// operators of a composition.
at::Tensor storing_error(const at::Tensor& value, at::ScalarType dtype);

}  // namespace flbench::spec
