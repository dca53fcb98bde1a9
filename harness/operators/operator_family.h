// SPDX-License-Identifier: Apache-2.0
// Makes a benchmark of each operator's spec.
#pragma once

#include "harness/registry.h"
#include "ops_spec/common/operator.h"

namespace flbench::harness {

/// An implementation in terms of tensors, such as another library's.
using Rival = std::function<spec::Tensors(spec::Args host_arguments)>;

/// Adds a variant to a primitive ("gelu", "gelu_backward"), for the harness alone. It is verified
/// and timed as kernels are. Returns true, so that it can initialize a static.
bool register_rival(const std::string& primitive, const std::string& variant, Rival rival);
/// Throws std::invalid_argument for a rival of no primitive, or under a name that is taken.
void check_rivals();

std::unique_ptr<Family> make_operator_family(const spec::Operator& op);

}  // namespace flbench::harness
