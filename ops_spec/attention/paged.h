// SPDX-License-Identifier: Apache-2.0
// What latent attention takes from paged_decode_attention.
#pragma once

#include "ops_spec/attention/terms.h"

namespace flbench::spec::of_attention::paged {

/// A call of paged_decode_attention, as dense attention with a mask. On a CPU it checks the
/// indices.
Terms gathered(Args args);

/// PyTorch's attention for those terms. A query that sees no key gets zeros.
at::Tensor attend(const Terms& t, Args args, bool enable_gqa);

}  // namespace flbench::spec::of_attention::paged
