// SPDX-License-Identifier: Apache-2.0
#include "runner/worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "backends/platforms/platform.h"
#include "reports/run_json.h"
#include "runner/interrupt.h"
#include "runner/worker_command.h"

namespace flbench::runner {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int POLL_MS = 250;

int checked(int result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

[[noreturn]] void become_worker(const Invocation& command, int socket, int breadcrumb) {
  // Either may lie where the other has to go.
  constexpr int OUT_OF_THE_WAY = 10;
  socket = fcntl(socket, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
  breadcrumb = fcntl(breadcrumb, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
  dup2(socket, protocol::SOCKET_FD);
  dup2(breadcrumb, protocol::BREADCRUMB_FD);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // what a kernel prints is no result
  const rlimit no_core{0, 0};          // of a process this size, it would outlast the time-out
  setrlimit(RLIMIT_CORE, &no_core);
  command.exec();
}

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  if (signal == SIGKILL) return "was killed, as Linux does to a process that runs out of memory";
  return fmt::format("crashed with signal {} ({})", signal, strsignal(signal));
}

}  // namespace

Worker::Worker(const Invocation& command) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  socket_ = ends[0];
  breadcrumb_ = checked(memfd_create("flbench-breadcrumb", MFD_CLOEXEC), "memfd_create");
  pid_ = checked(fork(), "cannot start a worker");
  if (pid_ == 0) {
    lifeline_.hold();
    become_worker(command, ends[1], breadcrumb_);
  }
  close(ends[1]);
}

Worker::Worker(const protocol::Settings& settings)
    : Worker(settings, worker_command(settings, install_prefix())) {}

Worker::Worker(const protocol::Settings& settings, const Invocation& command) : Worker(command) {
  try {
    const Json request = {{"task", "start"}, {"settings", settings}};
    greeting_ = ask(request, START_TIMEOUT_SECONDS);
  } catch (const WorkerLost& error) {
    throw std::invalid_argument(fmt::format(
        "the worker could not start: {}; check any --plugin or --kernel, or rebuild with `make`",
        error.what()));
  }
}

Worker::~Worker() {
  // An idle worker exits at the end of its input, which lets profilers and gcov write their data.
  shutdown(socket_, SHUT_WR);
  const auto deadline = Clock::now() + std::chrono::seconds(10);
  pollfd hang_up{socket_, POLLIN, 0};
  while (pid_ > 0 && poll(&hang_up, 1, POLL_MS) <= 0 && !has_ended() && Clock::now() < deadline) {
  }
  stop();
  close(socket_);
  close(breadcrumb_);
}

bool Worker::has_ended() const {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
  return info.si_pid != 0;
}

int Worker::stop() {
  if (pid_ <= 0) return 0;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);  // it may not have its own group yet
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return status;
}

WorkerLost Worker::lost(const std::string& cause) const {
  std::array<char, protocol::BREADCRUMB_BYTES + 1> variant{};
  const bool known = pread(breadcrumb_, variant.data(), protocol::BREADCRUMB_BYTES, 0) > 0;
  return {cause, known ? variant.data() : ""};
}

std::string Worker::receive(double timeout_seconds) {
  const auto started = Clock::now();
  std::string line;
  while (!line.ends_with('\n')) {
    throw_if_interrupted();
    pollfd readable{socket_, POLLIN, 0};
    if (poll(&readable, 1, POLL_MS) > 0) {
      std::array<char, 1 << 16> buffer{};
      const ssize_t count = read(socket_, buffer.data(), buffer.size());
      if (count <= 0) throw lost("it " + describe_end(stop()));
      line.append(buffer.data(), count);
    } else if (has_ended()) {
      kill(-pid_, SIGKILL);
      shutdown(socket_, SHUT_RD);  // what it wrote is still read, and then the end
    } else if (std::chrono::duration<double>(Clock::now() - started).count() > timeout_seconds) {
      throw lost(fmt::format("it timed out after {} s; mend the hang, or raise --timeout",
                             timeout_seconds));
    }
  }
  return line;
}

Json Worker::ask(const Json& request, double timeout_seconds) {
  const std::string line = dump(request) + "\n";
  for (size_t sent = 0; sent < line.size();) {
    const ssize_t count = send(socket_, &line[sent], line.size() - sent, MSG_NOSIGNAL);
    if (count < 0) break;  // receive() finds out why
    sent += count;
  }
  Json reply;
  try {
    reply = Json::parse(receive(timeout_seconds), nullptr, false);
    if (!reply.is_object()) throw lost("it garbled the worker's reply");
    if (reply.contains("fatal")) throw lost(reply["fatal"].get<std::string>());
  } catch (...) {
    stop();
    throw;
  }
  if (reply.contains("bad_input"))
    throw std::invalid_argument(reply["bad_input"].get<std::string>());
  return reply;
}

}  // namespace flbench::runner
