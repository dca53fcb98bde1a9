// SPDX-License-Identifier: Apache-2.0
// The platforms that the flagos device can sit on.
#pragma once

#include <filesystem>
#include <string_view>

namespace flbench {

inline constexpr std::string_view CPU_PLATFORM = "cpu";
inline constexpr std::string_view CUDA_PLATFORM = "cuda";
/// Not a platform but a request for one: the GPU if there is one, else the CPU.
inline constexpr std::string_view AUTO_PLATFORM = "auto";

/// Throws std::invalid_argument unless `name` is a platform or "auto".
void check_platform_name(std::string_view name);

/// Whether an NVIDIA driver is installed. This does not initialize it.
bool has_cuda_driver();

/// The folder above bin/, lib/ and share/, in a build tree or an installed one.
std::filesystem::path install_prefix();

/// The shipped backends_<platform>.conf.
std::filesystem::path default_conf_path(std::string_view platform);

}  // namespace flbench
