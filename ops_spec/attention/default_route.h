// SPDX-License-Identifier: Apache-2.0
// Which dense calls the route `auto` gives to our kernels, of those that PyTorch could take.
#pragma once

#include "ops_spec/attention/terms.h"

namespace flbench::spec::of_attention {

/// Whether the caller has narrowed PyTorch's choice of kernel, as with sdpa_kernel().
bool has_chosen_backend();

/// True only where ours are reliably no slower, in both passes if there will be two.
bool is_ahead_of_pytorch(const Terms& t);

}  // namespace flbench::spec::of_attention
