// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "backends/platforms/manifest.h"
#include "reports/run/protocol.h"
#include "runner/processes/process.h"

namespace flbench::runner {

/// Starts a worker of the build at `prefix`: the Python one if the settings have anything in
/// Python. Throws std::invalid_argument.
Invocation worker_command(const protocol::Settings& settings, const std::filesystem::path& prefix);

/// Has a Python import the package of the build at `prefix`.
void use_package(Invocation& command, const std::filesystem::path& prefix);

/// Gives a program what the platform's workers get: the manifest's pins, and no other variable that
/// would change what is measured.
void pin_environment(Invocation& command, const Manifest& platform);

}  // namespace flbench::runner
