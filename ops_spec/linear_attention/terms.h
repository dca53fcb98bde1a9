// SPDX-License-Identifier: Apache-2.0
// The arguments of any operator of linear attention, under the names of kernel_operands.h.
#pragma once

#include <array>

#include "ops_spec/linear_attention/kernel_operands.h"
#include "ops_spec/linear_attention/packing.h"

namespace flbench::spec::of_linear_attention {

namespace la = linear_attention;
using la::Rule;

/// The arguments that are not tensors. They are numbered on from the operands.
enum Setting { SCALE = la::OPERANDS, KEEPS_STATE, NORMALIZES, REPEATS, LOWER_BOUND, ROLES };

struct Parameter {
  int role;
  std::string declaration;  ///< "Tensor? initial_state=None"

  std::string name() const;
};

/// What sets one operator apart from the others.
struct Form {
  std::string name;
  std::string summary;
  std::vector<Parameter> parameters;
  bool gates_channels = true;  ///< Otherwise a head has one gate.

  /// Among the arguments.
  std::optional<size_t> place_of(int role) const;
  bool has(int role) const { return place_of(role).has_value(); }
  bool is_chunked() const { return name.starts_with("chunk_"); }
  /// The operands that have a gradient, in the order of the arguments.
  std::vector<la::Operand> trained() const;
};

/// Tensors by their Operand. An absent one is undefined.
using ByOperand = std::array<at::Tensor, la::OPERANDS>;

struct Terms {
  /// Checks the arguments. A backward's begin with the two gradients.
  Terms(const Form& form, Args args, bool is_backward);

  const at::Tensor& operator[](la::Operand operand) const { return tensors[operand]; }
  bool has(la::Operand operand) const { return tensors[operand].defined(); }
  Rule rule() const {
    return has(la::BETA) ? Rule::Delta : has(la::PROBE) ? Rule::LowRank : Rule::Bonus;
  }

  double scale() const;
  c10::SymDimVector result_sizes() const;
  c10::SymDimVector state_sizes() const;

  /// The final state as the forward returns it: with no elements unless it is asked for.
  at::Tensor returned_state(const at::Tensor& state) const;

  const char* unsupported_reason() const;
  /// `results` are in the places that kernels have them.
  Operands operands(const Tensors& results) const;
  Work work() const;

  const Form& form;
  ByOperand tensors;
  std::optional<double> given_scale;
  double lower_bound = 0;
  int64_t repeats = 1;
  bool keeps_state = false;
  bool normalizes = false;
};

}  // namespace flbench::spec::of_linear_attention
