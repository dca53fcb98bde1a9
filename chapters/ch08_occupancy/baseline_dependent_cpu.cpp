// SPDX-License-Identifier: Apache-2.0
// One dependency chain at a time. It is longer than a core's out-of-order window, so each operation
// waits for the last.
#include "chapters/ch08_occupancy/polynomial.h"

namespace flbench::chapters::occupancy {
namespace {

KernelResult one_chain(const KernelCall& call) {
  const Polynomial p(call);
#pragma omp parallel for
  for (int64_t i = 0; i < p.count; ++i) {
    float y = p.coefficients[0];
    for (int k = 1; k < TERMS; ++k) y = y * p.x[i] + p.coefficients[k];
    p.y[i] = y;
  }
  return ran("one_chain");
}

const bool IS_ADDED = add_kernel<one_chain>({"polynomial", "cpu", "baseline"});

}  // namespace
}  // namespace flbench::chapters::occupancy
