// SPDX-License-Identifier: Apache-2.0
// One process's share of a sweep.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace flbench::runner {

struct Shard {
  size_t index = 0;
  size_t count = 1;

  /// "I/N", counted from 0. Throws std::invalid_argument.
  static Shard parse(const std::string& text);
  /// The rank that torchrun or srun gave this process, if one started several.
  static std::optional<Shard> from_launcher();

  bool owns(size_t case_index) const { return case_index % count == index; }
  std::string text() const;
  /// "out.json" becomes "out.shard-0-of-4.json".
  std::filesystem::path mark(const std::filesystem::path& path) const;
};

/// This process's rank on its own machine, under torchrun or srun; else 0.
int local_rank();

}  // namespace flbench::runner
