// SPDX-License-Identifier: Apache-2.0
// A Python function as a variant of an operator. Its backward is autograd's. It is held to the
// tolerance that stock is, since it may well be PyTorch's own composition.
#pragma once

#include "harness/operators/operator_suite.h"
#include "reports/run/run.h"

namespace flbench::harness::python {

/// `definition` has the "opener" that Python finds them by, and "variants": the "name" of each, and
/// the "kernel" that reports show.
PythonVariants python_variants(const Json& definition);

}  // namespace flbench::harness::python
