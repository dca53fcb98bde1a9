// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/worker.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "backends/platforms/platform.h"
#include "reports/run/run_json.h"
#include "runner/processes/interrupt.h"
#include "runner/processes/worker_command.h"

namespace flbench::runner {
namespace {

std::invalid_argument start_failure(const std::exception& cause) {
  return std::invalid_argument(fmt::format(
      "the worker could not start: {}; check any --plugin or --kernel, or rebuild with `make`",
      cause.what()));
}

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  if (signal == SIGKILL) return "was killed, as Linux does to a process that runs out of memory";
  return fmt::format("crashed with signal {} ({})", signal, strsignal(signal));
}

}  // namespace

Worker::Worker(const Invocation& command)
    : breadcrumb_(memfd_create("flbench-breadcrumb", MFD_CLOEXEC)),
      process_(command, {{STDOUT_FILENO, STDERR_FILENO},  // what a kernel prints is not a result
                         {protocol::SOCKET_FD, socket_.second.get()},
                         {protocol::BREADCRUMB_FD, breadcrumb_.get()}}) {
  socket_.second.close();
  const rlimit no_core{0, 0};  // dumping a process of this size would outlast the timeout
  prlimit(process_.pid(), RLIMIT_CORE, &no_core, nullptr);
}

Worker::Worker(const protocol::Settings& settings)
    : Worker(settings, worker_command(settings, install_prefix())) {}

Worker::Worker(const protocol::Settings& settings, const Invocation& command) try
    : Worker(command) {
  const Json request = {{"task", "start"}, {"settings", settings}};
  start_reply_ = ask(request, START_TIMEOUT_SECONDS);
} catch (const SpawnError& error) {
  throw start_failure(error);
} catch (const WorkerLost& error) {
  throw start_failure(error);
}

Worker::~Worker() {
  // An idle worker exits at the end of its input, which lets profilers and gcov write their data.
  constexpr double GRACE_SECONDS = 10;
  shutdown(socket_.first.get(), SHUT_WR);
  try {
    std::string ignored;
    process_.read(socket_.first, ignored, ChildProcess::Until::Line, GRACE_SECONDS);
  } catch (const Interrupted&) {
    process_.stop();
  }
}

WorkerLost Worker::lost(const std::string& cause) const {
  std::array<char, protocol::BREADCRUMB_BYTES + 1> variant{};
  const bool known = pread(breadcrumb_.get(), variant.data(), protocol::BREADCRUMB_BYTES, 0) > 0;
  return {cause, known ? variant.data() : ""};
}

std::string Worker::receive(double timeout_seconds) {
  std::string line;
  if (!process_.read(socket_.first, line, ChildProcess::Until::Line, timeout_seconds)) {
    throw lost(
        fmt::format("it timed out after {} s; fix the hang, or raise --timeout", timeout_seconds));
  }
  if (!line.ends_with('\n')) throw lost("it " + describe_end(process_.stop()));
  return line;
}

Json Worker::ask(const Json& request, double timeout_seconds) {
  const std::string line = dump(request) + "\n";
  for (size_t sent = 0; sent < line.size();) {
    const ssize_t count = send(socket_.first.get(), &line[sent], line.size() - sent, MSG_NOSIGNAL);
    if (count < 0) break;  // receive() finds out why
    sent += count;
  }
  Json reply;
  try {
    reply = Json::parse(receive(timeout_seconds), nullptr, false);
    if (!reply.is_object()) throw lost("it garbled the worker's reply");
    if (reply.contains("fatal")) throw lost(reply["fatal"].get<std::string>());
  } catch (...) {
    process_.stop();
    throw;
  }
  if (reply.contains("bad_input"))
    throw std::invalid_argument(reply["bad_input"].get<std::string>());
  return reply;
}

}  // namespace flbench::runner
