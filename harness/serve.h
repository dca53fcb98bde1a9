// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/lab.h"

namespace flbench::harness {

/// Answers the runner (reports/run/protocol.h) until it hangs up. Returns an exit status.
int serve();

/// Has the runner tell the user this, once, however many workers it starts.
void add_note(std::string note);

/// Gives the "sources" of a reply.
using SourceLister = std::function<Json()>;
/// Adds to a new lab.
using Loader = std::function<SourceLister(const Lab&)>;

/// The same as serve(), or if there are `requests`, carries those out.
int serve(const std::vector<std::string>& requests, Process process = Process::Worker,
          const Loader& on_start = {});

}  // namespace flbench::harness
