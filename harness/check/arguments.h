// SPDX-License-Identifier: Apache-2.0
// A call's arguments, as kernels are given them and as they should be.
#pragma once

#include <functional>
#include <map>

#include "harness/check/input_tensor.h"

namespace flbench::harness {

/// Where a tensor is among a call's arguments.
struct Place {
  size_t argument;
  size_t item = 0;  ///< In a list.

  bool operator<(const Place& other) const {
    return std::pair(argument, item) < std::pair(other.argument, other.item);
  }
};

/// The defined tensors, those in lists too.
std::map<Place, at::Tensor> tensors_among(spec::Args arguments);

/// `arguments` with each defined tensor replaced by `convert(place, tensor)`. Lists are copied, or
/// if `only_item` is given, cut down to that item.
spec::Stack with_tensors(spec::Args arguments,
                         const std::function<at::Tensor(Place, const at::Tensor&)>& convert,
                         std::optional<size_t> only_item = std::nullopt);

struct Arguments {
  /// These very values, for checking a call that was made elsewhere.
  static Arguments of(spec::Stack values);

  /// What the arguments should be, whatever a kernel has done to them.
  spec::Stack trusted() const;

  spec::Stack live;
  std::map<Place, InputTensor> tensors;
  std::optional<Inputs> inputs;  ///< Their name, if they have one.
};

}  // namespace flbench::harness
