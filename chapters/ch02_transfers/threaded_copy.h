// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>

namespace flbench::chapters::transfers {

/// On the harness's threads. One alone cannot keep up with the link.
void threaded_copy(float* to, const float* from, int64_t count);

}  // namespace flbench::chapters::transfers
