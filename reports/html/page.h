// SPDX-License-Identifier: Apache-2.0
// The web page of `flbench report`. The files beside this one draw it, from data that is put in it.
#pragma once

#include <filesystem>

#include "reports/run/merge.h"

namespace flbench {

/// `assets` is the folder of those files and of Chart.js. Throws std::invalid_argument.
std::string html_page(const std::vector<NamedRun>& runs, const std::string& title,
                      const std::filesystem::path& assets);

}  // namespace flbench
