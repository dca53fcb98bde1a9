// SPDX-License-Identifier: Apache-2.0
// Child processes and workers, with shell scripts as the programs.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "runner/processes/worker.h"

namespace flbench::runner {
namespace {

Invocation shell(const std::string& script) {
  return {{"sh", "-c", script}};
}

TEST(Process, GetsItsEnvironmentAndFolder) {
  Invocation command = shell("echo $ADDED ${HOME-unset} $(pwd); echo error >&2; cat");
  command.environment = {{"ADDED", "a=b"}, {"HOME", std::nullopt}};
  command.folder = "/";
  EXPECT_EQ(run_program(command, Capture::Output).output, "a=b unset /\n");
  EXPECT_EQ(run_program(command, Capture::OutputAndErrors).output, "a=b unset /\nerror\n");
}

TEST(Process, SucceedsOnlyByExitingWithZero) {
  EXPECT_TRUE(run_program(shell("exec >&-; sleep 0.05"), Capture::Output).succeeded);
  EXPECT_TRUE(run_program(shell("yes &"), Capture::Output).succeeded);
  EXPECT_FALSE(run_program(shell("exit 3"), Capture::Output).succeeded);
  EXPECT_TRUE(run_program(shell("while :; do echo; done"), Capture::Output, 0.05).timed_out);
  const Finished absent = run_program({{"/absent"}}, Capture::OutputAndErrors);
  EXPECT_FALSE(absent.succeeded);
  EXPECT_EQ(absent.output, "flbench: cannot run /absent: No such file or directory\n");
}

TEST(Process, AScriptNeedsNoInterpreterLine) {
  const std::string path = testing::TempDir() + "flbench-script-" + std::to_string(getpid());
  std::ofstream(path) << "echo \"$1\"\n";
  std::filesystem::permissions(path, std::filesystem::perms::owner_all);
  EXPECT_EQ(run_program({{path, "a  $b"}}, Capture::Output).output, "a  $b\n");
  std::filesystem::remove(path);
}

TEST(Process, ItsGroupDiesWithAKilledParent) {
  Channel output = Channel::pipe();
  const pid_t parent = fork();
  if (parent == 0) {
    const Channel ready = Channel::pipe();
    const ChildProcess child(shell("sleep 60 & echo >&3; wait"),
                             {{STDOUT_FILENO, output.second.get()}, {3, ready.second.get()}});
    std::string line;
    child.read(ready.first, line, ChildProcess::Until::Line, 30);
    std::raise(SIGKILL);
  }
  output.second.close();
  waitpid(parent, nullptr, 0);
  pollfd hang_up{output.first.get(), POLLIN, 0};  // it comes when the last writer has died
  EXPECT_EQ(poll(&hang_up, 1, 30000), 1);
}

/// What the runner says of a worker that starts, enters the variant "mine", and then runs `script`.
std::string loss_after(const std::string& script, double timeout_seconds = 30) {
  Worker worker({}, shell("read -r _ <&3; printf mine >&4; echo {} >&3; read -r _ <&3; " + script));
  try {
    return worker.ask({}, timeout_seconds).dump();
  } catch (const WorkerLost& lost) {
    return lost.variant + ": " + lost.what();
  }
}

TEST(Worker, ALossNamesItsVariantAndCause) {
  EXPECT_EQ(loss_after(R"sh(echo "{\"core\": $(ulimit -H -c)}" >&3)sh"), R"({"core":0})");
  EXPECT_EQ(loss_after("exit 0"), "mine: it exited with status 0");
  EXPECT_EQ(loss_after("sleep 60 & kill -SEGV $$"),
            "mine: it crashed with signal 11 (Segmentation fault)");
  EXPECT_TRUE(loss_after("printf { >&3; sleep 60", 0.05).starts_with("mine: it timed out"));
  EXPECT_THROW(Worker({}, {{"/absent"}}), std::invalid_argument);
}

}  // namespace
}  // namespace flbench::runner
