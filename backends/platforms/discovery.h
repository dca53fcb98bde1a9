// SPDX-License-Identifier: Apache-2.0
// Looks on this machine for what a manifest describes.
#pragma once

#include "backends/platforms/manifest.h"

namespace flbench {

/// Such as "/dev/mxcd does not exist". Empty if the driver is installed, or none is needed. This
/// does not initialize it.
std::string missing_driver(const Manifest& platform);

/// cmake/find_sdk.py follows the same rules at build time.
struct Sdk {
  explicit Sdk(const Discovery& discovery);

  /// The first variable that is set decides, even if it is wrong. Else the first folder that
  /// exists.
  std::filesystem::path root;
  /// Why there is no root, with every place that was tried; empty if there is one.
  std::string missing;
  /// The variable's value, or else the SDK's own. It may not exist.
  std::string compiler;
  /// Those that exist.
  std::vector<std::filesystem::path> include_folders, library_folders;
  /// The variables to set for the compiler.
  std::map<std::string, std::string> environment;
};

}  // namespace flbench
