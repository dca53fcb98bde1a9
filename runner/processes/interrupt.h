// SPDX-License-Identifier: Apache-2.0
// Turns Ctrl-C, SIGTERM and SIGHUP into an exception, so that workers are stopped on the way out.
#pragma once

namespace flbench::runner {

struct Interrupted {
  int signal;
};

void catch_interrupts();
void throw_if_interrupted();

}  // namespace flbench::runner
