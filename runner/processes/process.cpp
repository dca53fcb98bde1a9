// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/process.h"

#include <fmt/format.h>
#include <unistd.h>

#include <sstream>

#include "runner/processes/child_process.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

bool is_runnable(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

}  // namespace

std::string Invocation::text() const {
  std::vector<std::string> all = {"env"};
  for (const auto& [name, value] : environment) {
    if (!value && std::getenv(name.c_str()) != nullptr) all.insert(all.end(), {"-u", name});
  }
  for (const auto& [name, value] : environment) {
    if (value) all.push_back(name + "=" + *value);
  }
  if (all.size() == 1) all.clear();
  all.insert(all.end(), words.begin(), words.end());
  return text::shell_command(all);
}

Finished run_program(const Invocation& invocation, Capture capture, double timeout_seconds) {
  const bool keeps_errors = capture == Capture::OutputAndErrors;
  Channel output = Channel::pipe();
  Finished finished;
  try {
    ChildProcess child(
        invocation, {{STDIN_FILENO, ChildProcess::DEV_NULL},
                     {STDOUT_FILENO, output.second.get()},
                     {STDERR_FILENO, keeps_errors ? output.second.get() : ChildProcess::DEV_NULL}});
    output.second.close();
    finished.timed_out =
        !child.read(output.first, finished.output, ChildProcess::Until::Exit, timeout_seconds);
    finished.succeeded = child.stop() == 0 && !finished.timed_out;
  } catch (const SpawnError& error) {
    if (keeps_errors) finished.output = fmt::format("flbench: {}\n", error.what());
  }
  return finished;
}

std::string find_program(const std::vector<std::string>& candidates) {
  for (const std::string& name : candidates) {
    if (name.find('/') != std::string::npos) {
      if (is_runnable(name)) return std::filesystem::absolute(name);
      continue;
    }
    std::istringstream folders(environment_value("PATH"));
    for (std::string folder; std::getline(folders, folder, ':');) {
      const std::filesystem::path path = std::filesystem::path(folder) / name;
      if (is_runnable(path)) return std::filesystem::absolute(path);
    }
  }
  return "";
}

std::vector<std::string> toolkit_places(const std::string& name) {
  const std::string home = environment_value("CUDA_HOME");
  return {name, (home.empty() ? "/usr/local/cuda" : home) + "/bin/" + name};
}

}  // namespace flbench::runner
