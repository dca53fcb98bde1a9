// SPDX-License-Identifier: Apache-2.0
// flagos takes its memory from the backing device's allocator, and reports that allocator's
// statistics.
#pragma once

#include <c10/core/Allocator.h>

namespace flbench::device {

c10::Allocator* allocator();

/// PyTorch's CPU allocator keeps no statistics, so over a CPU the storages report what they hold.
/// `bytes` is negative for a release.
void count_cpu_memory(int64_t bytes);

}  // namespace flbench::device
