// SPDX-License-Identifier: Apache-2.0
// What the verifier needs to know of a computation: its inputs, how to check its outputs, and its
// work. An operator's spec, a Python reference and a chapter each supply one, and Fixture does the
// rest for all of them.
#pragma once

#include "harness/check/arguments.h"

namespace flbench::harness {

/// How a tensor argument is treated.
struct Role {
  enum Access {
    Read,
    Mutated,  ///< It is among the outputs.
    Scratch,  ///< It may be overwritten with anything.
  };

  std::string name;  ///< As a reason has it: "its input 'weight'".
  Access access = Read;
  bool may_be_returned = false;  ///< Whether an output may share its memory.
  /// A shuffle rolls tensors with different phases by different amounts, so that sums of their
  /// products change. Phase 0 is neither rolled nor edited.
  uint32_t phase = 1;
};

enum class Shuffling {
  Freely,
  AmongFew,    ///< The reference is too costly to compute for every sample.
  ByRedrawing  ///< No tensor may be rolled, so shuffles and edits are draws with other seeds.
};

/// What one variant is granted beyond the problem's tolerance.
struct Allowance {
  bool is_stock = false;  ///< What PyTorch's own kernels are known to lose.
  /// For a variant that gives up precision by design.
  std::function<spec::Reference(const spec::Reference&)> widen = {};
};

class Problem {
 public:
  virtual ~Problem() = default;

  /// The arguments of a call. Nothing writes to them. Throws LeftOut.
  virtual spec::Stack draw(uint32_t seed, const std::string& distribution) = 0;
  /// Those beyond the standard one, which is "". Each name completes "it is wrong with".
  virtual std::vector<std::string> distributions() const { return {}; }
  virtual Role role(Place place) const = 0;
  virtual Shuffling shuffling() const { return Shuffling::AmongFew; }
  /// Replaces the tensors that follow from the others, such as a norm's saved statistics.
  virtual void derive(spec::Stack& /*arguments*/) const {}

  virtual Validation check(const Arguments& arguments, const spec::Tensors& outputs, Extent extent,
                           const Allowance& allowance) = 0;
  /// False if the reference breaks down on these arguments, so that they show nothing of a kernel.
  virtual bool reference_holds(const Arguments& /*arguments*/) { return true; }

  virtual spec::Work work() const = 0;
};

}  // namespace flbench::harness
