// SPDX-License-Identifier: Apache-2.0
// A Python function as a variant of an operator. Its backward is autograd's. It is held to the
// tolerance that stock is, since it may well be PyTorch's own composition.
#pragma once

#include "harness/operators/operator_family.h"
#include "reports/run.h"

namespace flbench::harness::python {

/// `variant` has its "name", the "kernel" that reports show, and what Python needs to find it.
OuterVariant operator_variant(const Json& variant);

}  // namespace flbench::harness::python
