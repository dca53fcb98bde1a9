// SPDX-License-Identifier: Apache-2.0
#include "runner/lifeline.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

namespace flbench::runner {

Lifeline::Lifeline() : parent_(getpid()) {
  if (pipe2(ends_.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "pipe");
}

Lifeline::~Lifeline() {
  close(ends_[1]);
  close(ends_[0]);
}

void Lifeline::hold() const {
  setsid();
  constexpr int ABOVE_THE_PROTOCOLS = 10;
  const int inherited = fcntl(ends_[0], F_DUPFD, ABOVE_THE_PROTOCOLS);
  fcntl(inherited, F_SETOWN, -getpid());
  fcntl(inherited, F_SETSIG, SIGKILL);
  fcntl(inherited, F_SETFL, O_ASYNC);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // for a child that closes what it inherits
  if (getppid() != parent_) _exit(1);
}

}  // namespace flbench::runner
