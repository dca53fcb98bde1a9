// SPDX-License-Identifier: Apache-2.0
// One case of an operator, before any memory is spent on it.
#pragma once

#include "ops_spec/common/operator.h"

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

/// The tensors that a call updates in place, list by list.
spec::Tensors updated_tensors(const spec::Primitive& primitive, spec::Args arguments);

/// A case, with arguments on the meta device. Throws std::invalid_argument.
struct Blueprint {
  Blueprint(const spec::Operator& op, const spec::Params& params);

  spec::Stack arguments_on(c10::Device device, uint32_t seed) const;
  /// With each expanded input counted as the memory that it really takes.
  spec::Work work() const;

  const spec::Operator& op;
  spec::Problem problem;
  const spec::Primitive& primitive;
  spec::Stack arguments;
  std::vector<size_t> updated;  ///< The arguments whose items are the outputs.
  spec::Tensors outputs;
};

}  // namespace flbench::harness
