// SPDX-License-Identifier: Apache-2.0
#include "runner/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <sstream>
#include <system_error>

#include "runner/interrupt.h"
#include "runner/lifeline.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

/// A process group, and the pipe that it writes to.
struct Child {
  Child(const Invocation& invocation, Capture capture) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) == 0) pid = fork();
    if (pid < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot run " + invocation.words[0]);
    }
    if (pid == 0) {
      lifeline.hold();
      const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
      dup2(nothing, STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      dup2(capture == Capture::Output ? nothing : ends[1], STDERR_FILENO);
      invocation.exec();
    }
    close(ends[1]);
    output = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    kill(-pid, SIGKILL);
    kill(pid, SIGKILL);  // it may not have its own group yet
    waitpid(pid, nullptr, 0);
    close(output);
  }

  /// Whether it succeeded, once it has ended. It stays a zombie, so its number is not used again.
  std::optional<bool> end() const {
    siginfo_t info{};
    waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT);
    if (info.si_pid == 0) return std::nullopt;
    return info.si_code == CLD_EXITED && info.si_status == 0;
  }

  bool read_into(std::string& text, int wait_ms) const {
    pollfd readable{output, POLLIN, 0};
    if (poll(&readable, 1, wait_ms) <= 0) return false;
    std::array<char, 1 << 16> buffer{};
    const ssize_t count = read(output, buffer.data(), buffer.size());
    if (count > 0) text.append(buffer.data(), count);
    if (count == 0) usleep(1000);  // it has closed its output, and is about to end
    return count > 0;
  }

  Lifeline lifeline;
  pid_t pid = -1;
  int output = -1;
};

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

void Invocation::exec() const {
  for (const auto& [name, value] : environment) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  if (folder.empty() || chdir(folder.c_str()) == 0) execvp(arguments[0], arguments.data());
  fmt::print(stderr, "flbench: cannot run {}: {}\n", words[0], std::strerror(errno));
  _exit(1);
}

Finished run_program(const Invocation& invocation, Capture capture, double timeout_seconds) {
  constexpr int WAIT_MS = 100;
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  const Child child(invocation, capture);
  Finished finished;
  while (!child.end()) {
    throw_if_interrupted();
    finished.timed_out = std::chrono::steady_clock::now() > deadline;
    if (finished.timed_out) return finished;
    child.read_into(finished.output, WAIT_MS);
  }
  while (child.read_into(finished.output, 0)) {
  }
  finished.succeeded = *child.end();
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
