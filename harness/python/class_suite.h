// SPDX-License-Identifier: Apache-2.0
// A benchmark whose variants are subclasses of Python's flbench.Benchmark.
#pragma once

#include "harness/suite.h"
#include "reports/run/run.h"

namespace flbench::harness::python {

/// `definition` has "summary", "params", the variants' names as "classes", and Python's "opener".
std::unique_ptr<Suite> make_class_suite(Json definition);

}  // namespace flbench::harness::python
