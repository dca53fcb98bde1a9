// SPDX-License-Identifier: Apache-2.0
// --chapter, which stands for a plugin and the names of benchmarks.
#pragma once

#include <CLI/CLI.hpp>

#include "reports/chapters/catalog.h"
#include "reports/run/protocol.h"

namespace flbench::cli {

/// The chapters of this build. It is empty if they have not been built.
const chapters::Catalog& chapter_catalog();

/// Call it after the positional `benchmarks` have been declared, since it adds to them.
void add_chapter_option(CLI::App& parser, protocol::Settings& settings,
                        std::vector<std::string>& benchmarks);

/// The counter set of the chapter that a benchmark belongs to, if there is one.
std::optional<std::filesystem::path> chapter_counters(const std::string& benchmark);

}  // namespace flbench::cli
