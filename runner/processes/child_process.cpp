// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <system_error>
#include <tuple>
#include <utility>

#include "runner/processes/interrupt.h"

namespace flbench::runner {
namespace {

std::vector<std::string> environment_of(const Invocation& invocation) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!invocation.environment.contains(std::string(*entry, std::strcspn(*entry, "="))))
      entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : invocation.environment) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

std::vector<char*> c_strings(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

pid_t spawn(const Invocation& invocation, const std::map<int, int>& descriptors) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : descriptors) {
    const bool is_open = fcntl(ours, F_GETFD) >= 0;
    is_open ? posix_spawn_file_actions_adddup2(&actions, ours, theirs)
            : posix_spawn_file_actions_addopen(&actions, theirs, "/dev/null", O_RDWR, 0);
  }
  if (!invocation.folder.empty())
    posix_spawn_file_actions_addchdir_np(&actions, invocation.folder.c_str());
  pid_t pid = 0;
  std::vector<std::string> words = invocation.words;
  const auto start = [&] {
    return posix_spawnp(&pid, words[0].c_str(), &actions, &attributes, c_strings(words).data(),
                        c_strings(environment_of(invocation)).data());
  };
  int error = start();
  if (error == ENOEXEC) {  // a wrapper script with no #! line
    words.insert(words.begin(), {"/bin/sh", "-c", R"(exec "$0" "$@")"});
    error = start();
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return pid;
  throw SpawnError(fmt::format("cannot run {}: {}", invocation.words[0], std::strerror(error)));
}

}  // namespace

Descriptor::Descriptor(int number) {
  constexpr int LOWEST = 10;
  number_ = number < 0 ? number : fcntl(number, F_DUPFD_CLOEXEC, LOWEST);
  if (number_ < 0) throw std::system_error(errno, std::generic_category(), "cannot run a program");
  ::close(number);
}

void Descriptor::close() {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

Channel Channel::pipe() {
  std::array ends = {-1, -1};
  std::ignore = pipe2(ends.data(), O_CLOEXEC);  // Descriptor reports a failure
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Channel Channel::socket_pair() {
  std::array ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

ChildProcess::ChildProcess(const Invocation& invocation, const std::map<int, int>& descriptors)
    : pid_(spawn(invocation, descriptors)) {
  // The signal comes from the end that is still open, and either may be closed first.
  for (const int end : {kill_pipe_.first.get(), kill_pipe_.second.get()}) {
    fcntl(end, F_SETOWN, -pid_);
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
}

bool ChildProcess::has_exited() const {
  siginfo_t info{};
  if (pid_ != 0) waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
  return pid_ == 0 || info.si_pid != 0;
}

bool ChildProcess::read(const Descriptor& from, std::string& text, Until until,
                        double timeout_seconds) const {
  constexpr int POLL_MS = 100;
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(timeout_seconds);
  std::array<char, 1 << 16> buffer{};
  while (until == Until::Exit || !text.ends_with('\n')) {
    throw_if_interrupted();
    // A process that the child forked may keep the stream open after the child has exited.
    const bool is_over = has_exited();
    if (is_over && pid_ != 0) kill(-pid_, SIGKILL);
    pollfd readable{from.get(), POLLIN, 0};
    const bool is_ready = poll(&readable, 1, is_over ? 0 : POLL_MS) > 0;
    const ssize_t count = is_ready ? ::read(from.get(), buffer.data(), buffer.size()) : 0;
    if (count > 0) text.append(buffer.data(), count);
    if (count <= 0 && (is_over || (is_ready && until == Until::Line))) break;
    if (count <= 0 && is_ready) usleep(1000);  // it has closed the stream, and is about to exit
    // What came while this process was suspended is not late.
    if (until == Until::Line && count > 0) continue;
    if (std::chrono::steady_clock::now() > deadline && !has_exited()) return false;
  }
  return true;
}

int ChildProcess::stop() {
  if (pid_ == 0) return status_;
  kill(-pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), &status_, 0);
  return status_;
}

}  // namespace flbench::runner
