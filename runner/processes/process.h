// SPDX-License-Identifier: Apache-2.0
// Other programs: compilers, profilers and Python. No shell is involved.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/environment.h"

namespace flbench::runner {

struct Invocation {
  std::vector<std::string> words;
  /// Changes to the environment. A variable without a value is removed.
  std::map<std::string, std::optional<std::string>> environment = {};
  std::filesystem::path folder = {};  ///< Where it runs, if not here.

  /// For a user to paste into a shell.
  std::string text() const;
};

struct Finished {
  bool succeeded = false;
  bool timed_out = false;
  std::string output;
};

enum class Capture { Output, OutputAndErrors };

/// Runs a program to its end, and then kills any process that it left behind. Standard error is
/// dropped unless it is captured. Throws Interrupted.
Finished run_program(const Invocation& invocation, Capture capture, double timeout_seconds = 600);

/// The first of these that can be run, each a path or a name on the PATH; empty if none.
std::string find_program(const std::vector<std::string>& candidates);

/// Where a program of the CUDA Toolkit may be, for find_program().
std::vector<std::string> toolkit_places(const std::string& name);

}  // namespace flbench::runner
