// SPDX-License-Identifier: Apache-2.0
// Differentiates a reference without autograd's engine. Once the flagos device is registered, the
// engine fails on plain GPU tensors, and on flagos tensors a reference would run the kernels that
// it is to judge.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// The gradient of each leaf, or undefined where there is none. The tape must have been recorded on
/// this thread, in one type and on one device. It is used up.
Tensors pull_back(const Tape& tape);

}  // namespace flbench::spec
