// SPDX-License-Identifier: Apache-2.0
// A file that names what ncu is to collect, in place of everything. docs/profiling.md has the form.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace flbench::ncu {

inline constexpr std::string_view COUNTER_CATEGORY = "counter.";

struct CounterSet {
  std::vector<std::string> counters;
  std::vector<std::string> sections;
  /// Whether the call is measured as a whole, with its copies and its kernels side by side.
  bool is_whole_call = false;
};

/// Throws std::invalid_argument.
CounterSet load_counter_set(const std::filesystem::path& path);

/// "counter.dram_bytes_read_sum" for "dram__bytes_read.sum".
std::string key_of_counter(std::string_view name);

}  // namespace flbench::ncu
