// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "chapters/common/cpp/technique.h"

namespace flbench::chapters::occupancy {

constexpr int TERMS = 192;

/// A call's operands. The coefficients come highest first, as Horner's rule takes them.
struct Polynomial {
  explicit Polynomial(const KernelCall& call)
      : x(call.inputs[0].as<float>()),
        coefficients(call.inputs[1].as<float>()),
        y(call.outputs[0].as<float>()),
        count(call.inputs[0].numel()) {}

  const float* x;
  const float* coefficients;
  float* y;
  int64_t count;
};

}  // namespace flbench::chapters::occupancy
