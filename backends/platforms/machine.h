// SPDX-License-Identifier: Apache-2.0
// What Linux says about the CPU and memory that this process may use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace flbench::machine {

std::string cpu_name();

/// Logical CPUs in this process's affinity mask.
int visible_cpus();

/// The CPUs' worth of time that a container allows, if it sets a limit.
std::optional<double> cpu_quota(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

/// How many scheduling periods have been cut short by that limit so far.
int64_t throttled_periods(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

/// The last-level cache, summed over the distinct ones that the visible CPUs use.
int64_t last_level_cache_bytes();

/// Memory that can be had without swapping or passing a container's limit.
int64_t available_memory_bytes();

}  // namespace flbench::machine
