// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/lab.h"

namespace flbench::harness {

/// Answers the runner (reports/protocol.h) until it hangs up. Returns an exit status.
int serve();

/// Has the runner tell the user this, once, however many workers it starts.
void add_note(std::string note);

/// The same as serve(), or if there are `requests`, carries those out. `on_start` adds to a new
/// lab.
int serve(
    const std::vector<std::string>& requests, Process process = Process::Worker,
    const std::function<void(const Lab&)>& on_start = [](const Lab& /*lab*/) {});

}  // namespace flbench::harness
