// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::device {

/// Gives flagos every operator that the host has, and opens the ATen doors of the kernel table.
void register_forwarding();

}  // namespace flbench::device
