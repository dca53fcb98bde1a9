// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "chapters/common/cpp/technique.h"

namespace flbench::chapters::memory_access {

/// A call's operands. The sizes are those of `from`.
struct Matrices {
  explicit Matrices(const KernelCall& call)
      : from(call.inputs[0].as<float>()),
        to(call.outputs[0].as<float>()),
        rows(call.inputs[0].sizes[0]),
        columns(call.inputs[0].sizes[1]) {}

  const float* from;
  float* to;
  int64_t rows, columns;
};

}  // namespace flbench::chapters::memory_access
