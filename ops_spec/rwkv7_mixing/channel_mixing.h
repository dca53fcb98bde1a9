// SPDX-License-Identifier: Apache-2.0
// The variants of channel_mixing_rwkv7, which are two kernels around two GEMMs.
#pragma once

#include <string>

namespace flbench::spec {

/// Registers the operator as a variant that calls the kernels of that same variant. Returns true,
/// so that it can initialize a static.
bool add_channel_mixing(const std::string& variant);

}  // namespace flbench::spec
