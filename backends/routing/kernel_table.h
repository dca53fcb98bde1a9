// SPDX-License-Identifier: Apache-2.0
// The one table that maps (operator, platform, variant) to a kernel.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "flbench/kernel.h"

namespace flbench::routing {

inline constexpr std::string_view BASELINE = "baseline";
inline constexpr std::string_view OPTIMIZED = "optimized";
/// PyTorch's own kernel. Every operator has it, and it is not in the table.
inline constexpr std::string_view STOCK = "stock";

/// "op:part" names a kernel that one of op's variants calls among other things.
inline constexpr char PART_SEPARATOR = ':';

/// The most demanding kernel that a device with these capabilities can run, or null.
const KernelInfo* find_kernel(std::string_view op, std::string_view platform,
                              std::string_view variant, uint64_t capabilities);

/// An operator's variants: baseline, optimized, any others, then stock. An empty `op` or `platform`
/// stands for any.
std::vector<std::string> variants_of(std::string_view op, std::string_view platform = {});

bool has_variant(std::string_view op, std::string_view variant);

/// Loads a shared library of kernels. Throws std::invalid_argument if it cannot be loaded or if the
/// table refuses one of its kernels.
void load_plugin(const std::string& path);

/// The same, with `name` in place of the variant that the library declares, so that two copies of a
/// file can be compared. Where it declares several, each becomes NAME.VARIANT. They replace any
/// that were loaded under these names before. Returns the names.
std::vector<std::string> load_kernels(const std::string& path, const std::string& name);

}  // namespace flbench::routing
