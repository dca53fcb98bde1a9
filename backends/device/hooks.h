// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::device {

/// Tells PyTorch where flagos gets generators, pinned memory and resized storages: from the host.
void register_hooks();

}  // namespace flbench::device
