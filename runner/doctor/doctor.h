// SPDX-License-Identifier: Apache-2.0
// Checks that a platform can be used on this machine, and says how to fix each problem.
#pragma once

#include <string>
#include <vector>

#include "backends/platforms/manifest.h"

namespace flbench::doctor {

struct Finding {
  enum Status { Ok, Skipped, Warning, Failed };

  std::string check;
  Status status;
  std::string found;
  std::string fix = {};  ///< For a warning or a failure.
};

using Findings = std::vector<Finding>;

inline Finding verdict(std::string check, bool holds, std::string found, std::string fix,
                       Finding::Status otherwise = Finding::Failed) {
  return {std::move(check), holds ? Finding::Ok : otherwise, std::move(found),
          holds ? "" : std::move(fix)};
}

/// The shipped manifest of a platform, or of the one that "auto" stands for. The keys of `file`, if
/// there is one, replace its own; a file that names a platform settles "auto". Throws
/// std::invalid_argument.
Manifest manifest_to_check(const std::string& platform, const std::filesystem::path& file);

/// Runs every check. One that fails stops only those that need what it found missing.
Findings examine(const Manifest& platform);

}  // namespace flbench::doctor
