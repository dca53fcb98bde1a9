// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>
#include <string>

namespace flbench {

/// Such as "2.11.0+cu130". Empty if the folder is not a PyTorch package.
std::string torch_version_in(const std::filesystem::path& package);

}  // namespace flbench
