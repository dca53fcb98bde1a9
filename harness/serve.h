// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::harness {

/// Answers the runner (reports/protocol.h) until it hangs up. Returns an exit status.
int serve();

}  // namespace flbench::harness
