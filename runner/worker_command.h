// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "reports/protocol.h"
#include "runner/process.h"

namespace flbench::runner {

/// Starts a worker of the build at `prefix`: the Python one if the settings have anything in
/// Python. Throws std::invalid_argument.
Invocation worker_command(const protocol::Settings& settings, const std::filesystem::path& prefix);

}  // namespace flbench::runner
