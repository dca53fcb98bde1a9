// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/worker_command.h"

#include <algorithm>

#include "backends/platforms/pinned_environment.h"
#include "backends/platforms/platform.h"
#include "runner/processes/torch_location.h"

namespace flbench::runner {
namespace {

std::string in_front_of(const char* variable, const std::string& folder) {
  const std::string inherited = environment_value(variable);
  return inherited.empty() ? folder : folder + ":" + inherited;
}

}  // namespace

Invocation worker_command(const protocol::Settings& settings, const std::filesystem::path& prefix) {
  Invocation command;
  if (!settings.problems.path.empty()) {
    command.words = {python_with_torch(prefix), "-P", "-m", "flbench._judge.worker"};
    use_package(command, prefix);
  } else if (!settings.peers.empty() ||
             std::ranges::any_of(settings.plugins, protocol::is_python) ||
             std::ranges::any_of(settings.kernels, protocol::is_python,
                                 &protocol::KernelFile::path)) {
    command.words = {python_with_torch(prefix), "-P", "-m", "flbench.worker"};
    use_package(command, prefix);
  } else {
    command.words = {prefix / "libexec" / "flbench-worker"};
    command.environment["LD_LIBRARY_PATH"] =
        in_front_of("LD_LIBRARY_PATH", torch_package(prefix) / "lib");
  }
  pin_environment(command, likely_platform(settings.platform));
  return command;
}

void use_package(Invocation& command, const std::filesystem::path& prefix) {
  // A wheel has the package above the tree, where its own Python finds it.
  if (std::filesystem::exists(prefix / "python")) {
    command.environment["PYTHONPATH"] = in_front_of("PYTHONPATH", prefix / "python");
  }
}

void pin_environment(Invocation& command, const Manifest& platform) {
  for (const auto& [name, value] : pinned_environment(platform)) command.environment[name] = value;
}

}  // namespace flbench::runner
