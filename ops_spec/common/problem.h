// SPDX-License-Identifier: Apache-2.0
// One case of an operator, and the seeded inputs that go with it.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <map>
#include <string>
#include <vector>

namespace flbench::spec {

/// A case as run files and the command line spell it: shape, dtype, pass and any options.
using Params = std::map<std::string, std::string>;

/// A parameter beyond shape, dtype and pass. It is left out of Params while it has its default,
/// so adding an option changes no existing result's identity.
struct Option {
  std::string name;
  std::string default_value;
  std::vector<std::string> choices;  ///< Empty for any integer.
};

/// f32, f16 and bf16, by name.
const std::vector<std::string>& dtype_names();
std::string dtype_name(at::ScalarType dtype);

/// Sizes as a case spells them: 4x16.
std::string shape_name(c10::IntArrayRef sizes);

/// How the first tensor argument lies in memory.
const Option& layout_option();

class Problem {
 public:
  /// Throws std::invalid_argument for anything malformed or unknown.
  Problem(const Params& params, const std::vector<Option>& options);

  /// In the one spelling that identifies the case.
  const Params& params() const { return params_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  at::ScalarType dtype() const { return dtype_; }
  bool is_backward() const { return params_.at("pass") == "backward"; }
  const std::string& option(const std::string& name) const { return options_.at(name); }
  int64_t integer_option(const std::string& name) const { return std::stoll(option(name)); }

 private:
  Params params_;
  Params options_;
  std::vector<int64_t> shape_;
  at::ScalarType dtype_;
};

enum class Scalars { Standard, Other };

/// Makes a problem's tensors on a backing device, or on the meta device to size them.
class InputMaker {
 public:
  InputMaker(const Problem& problem, c10::Device device, uint64_t seed,
             Scalars scalars = Scalars::Standard);

  /// `standard`, but in one trial `other`, which should be far enough off to move the results.
  double scalar(double standard, double other) const { return is_standard() ? standard : other; }
  /// The same for an argument that is usually None.
  c10::IValue scalar_or_none(double other) const { return is_standard() ? c10::IValue() : other; }

  /// Standard normal values, contiguous, in the problem's shape and dtype.
  at::Tensor normal();
  at::Tensor normal(c10::IntArrayRef shape);

  /// Whole numbers from 0 to `limit` - 1.
  at::Tensor integers(c10::IntArrayRef shape, int64_t limit);

  /// For a tensor other than the first: moved off its alignment if the layout is `offset`.
  at::Tensor placed(const at::Tensor& values) const;

  /// `values` in the problem's layout. An expanded one repeats the first column.
  at::Tensor laid_out(const at::Tensor& values) const;

 private:
  bool is_standard() const { return scalars_ == Scalars::Standard; }

  const Problem& problem_;
  c10::Device device_;
  Scalars scalars_;
  std::optional<at::Generator> generator_;
};

}  // namespace flbench::spec
