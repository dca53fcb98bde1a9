// SPDX-License-Identifier: Apache-2.0
// Pinned memory over a backing CPU. It is ordinary memory, but PyTorch asserts in places (DDP is
// one) that what it has pinned reads as pinned.
#pragma once

#include <c10/core/Allocator.h>

namespace flbench::device::pinned_cpu {

c10::Allocator* allocator();

/// Whether `data` is the start of a live allocation of that allocator.
bool holds(const void* data);

}  // namespace flbench::device::pinned_cpu
