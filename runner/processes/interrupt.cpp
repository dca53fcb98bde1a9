// SPDX-License-Identifier: Apache-2.0
#include "runner/processes/interrupt.h"

#include <csignal>
#include <initializer_list>

namespace flbench::runner {
namespace {

volatile std::sig_atomic_t received = 0;

}  // namespace

void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;  // nohup
    action.sa_handler = [](int number) { received = number; };
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

void throw_if_interrupted() {
  if (received != 0) throw Interrupted{received};
}

}  // namespace flbench::runner
