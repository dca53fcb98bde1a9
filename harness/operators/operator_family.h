// SPDX-License-Identifier: Apache-2.0
// Makes a benchmark of each operator's spec.
#pragma once

#include "harness/registry.h"
#include "ops_spec/common/operator.h"

namespace flbench::harness {

std::unique_ptr<Family> make_operator_family(const spec::Operator& op);

}  // namespace flbench::harness
