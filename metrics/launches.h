// SPDX-License-Identifier: Apache-2.0
// What a GPU did during one call, and the figures that follow from it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace flbench::metrics {

/// One kernel, memcpy or memset, by the GPU's clock.
struct Activity {
  std::string name;
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
  bool is_own = false;  ///< Whether the variant's author wrote it; see kernel_origin.h.
};

/// From the start of the first activity to the end of the last, on any stream. The harness stalls
/// the caller's stream until `stall_end_ns`, so the time before that in which nothing ran is left
/// out.
double device_time_us(std::span<const Activity> activities, uint64_t stall_end_ns);

/// The share of the GPU's busy time in which only own kernels ran. An own kernel that overlaps a
/// library's thus earns nothing. There is none if nothing ran.
std::optional<double> own_share_pct(std::span<const Activity> activities);

/// All the launches of one kernel.
struct Launches {
  std::string name;
  int64_t count = 0;
  double us = 0;
  bool is_own = false;
};

/// The longest come first.
std::vector<Launches> launches_by_kernel(std::span<const Activity> activities);

}  // namespace flbench::metrics
