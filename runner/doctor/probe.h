// SPDX-License-Identifier: Apache-2.0
// Asks probe.py, in a Python of its own, so that a crash or a hang costs one answer.
#pragma once

#include "reports/run/run.h"
#include "runner/processes/process.h"

namespace flbench::doctor {

struct Answer {
  Json value;
  std::string error;  ///< Empty if there is a value.
};

/// `python` starts the interpreter. A question is a function of probe.py, with ":ARGUMENT" if it
/// takes one. Each gets an answer.
std::map<std::string, Answer> probe(const runner::Invocation& python,
                                    std::vector<std::string> questions);

}  // namespace flbench::doctor
