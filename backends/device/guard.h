// SPDX-License-Identifier: Apache-2.0
// Devices, streams and events. flagos has none of its own: they are the backing device's under
// another name, so the caching allocator, CUDA graphs and the profiler keep working.
#pragma once

#include <c10/core/Stream.h>

namespace flbench::device {

void register_guard();

c10::Stream to_backing(c10::Stream flagos);

}  // namespace flbench::device
