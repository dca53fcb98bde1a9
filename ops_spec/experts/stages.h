// SPDX-License-Identifier: Apache-2.0
// The variants of moe, which are a few kernels around grouped GEMMs.
#pragma once

#include <string>
#include <string_view>

namespace flbench::spec {

/// What `auto` runs: our kernels between the GEMMs, and each GEMM by its own default route.
inline constexpr std::string_view GEMMS_BY_AUTO = "optimized@auto";

/// Registers both passes as a variant that calls its own kernels, and the grouped GEMMs of
/// `of_gemms`. Returns true, so that it can initialize a static.
bool add_expert_layer(const std::string& variant, const std::string& of_gemms);

}  // namespace flbench::spec
