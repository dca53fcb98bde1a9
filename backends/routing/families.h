// SPDX-License-Identifier: Apache-2.0
// Each family of operators is a library of its own, with a second one for its GPU kernels. A build
// for one operator, as `make bench OP=gelu` makes, lacks the others.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flbench::routing {

/// Loads all that have been built. libflbench does so as it is loaded itself.
void load_families();

/// The operators of the families that are not loaded.
std::vector<std::string> unbuilt_operators();

/// Says which library is missing if `op`, or its forward, is one of those.
std::optional<std::string> unbuilt_reason(std::string_view op);

/// Throws that as std::invalid_argument.
void check_built(std::string_view op);

/// Throws std::invalid_argument if a family is loaded without its GPU kernels.
void check_gpu_kernels_built();

}  // namespace flbench::routing
