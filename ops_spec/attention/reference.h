// SPDX-License-Identifier: Apache-2.0
// Attention in fp64, dense or packed, a bounded number of scores at a time.
//
// The tensor cores take weights, and the gradients of scores, in the operands' type. Each is so off
// by a rounding, independently of the others, and the tolerance adds those errors as squares. It is
// then about two units in the last place of a typical result, however many keys there are.
#pragma once

#include "ops_spec/attention/terms.h"

namespace flbench::spec::of_attention {

/// out and lse, with no tolerance worked out.
Tensors exact_results(const Terms& t);

/// out and lse.
std::vector<Reference> forward_reference(const Terms& t);

/// dq, dk, dv, the mask's and the sinks'. The last two have no value if they are absent. They
/// depend on no saved result.
std::vector<Reference> backward_reference(const Terms& t, bool wants_mask);

}  // namespace flbench::spec::of_attention
