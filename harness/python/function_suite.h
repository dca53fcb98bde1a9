// SPDX-License-Identifier: Apache-2.0
// A benchmark that Python defines: functions, their arguments and a reference.
#pragma once

#include "harness/suite.h"
#include "reports/run/run.h"

namespace flbench::harness::python {

/// `definition` has a "summary", "variants" and "cases". A variant has a "name" and a "kernel". A
/// case has "params", "bytes", "flops", and what FunctionProblem needs. "advice" ends the refusal
/// of a value that no case has. In place of "cases", there may be a "grid" of each parameter's
/// standard values, and the "opener" of an object that makes cases to order.
std::unique_ptr<Suite> make_function_suite(Json definition);

}  // namespace flbench::harness::python
