// SPDX-License-Identifier: Apache-2.0
// The fp64 recurrence, and how far from it a kernel may be.
#pragma once

#include "ops_spec/linear_attention/terms.h"

namespace flbench::spec::of_linear_attention {

std::vector<Reference> forward_reference(const Terms& t);

/// In the order of Form::trained(). An absent operand's is empty.
std::vector<Reference> backward_reference(const Terms& t);

}  // namespace flbench::spec::of_linear_attention
