// SPDX-License-Identifier: Apache-2.0
// Instruction-level parallelism: seven independent chains keep a core's units busy. With their
// points and a coefficient they just fit x86's sixteen registers.
#include <algorithm>

#include "chapters/ch08_occupancy/polynomial.h"

namespace flbench::chapters::occupancy {
namespace {

constexpr int CHAINS = 7;

KernelResult many_chains(const KernelCall& call) {
  const Polynomial p(call);
#pragma omp parallel for
  for (int64_t first = 0; first < p.count; first += CHAINS) {
    float x[CHAINS], y[CHAINS];
    for (int c = 0; c < CHAINS; ++c) {
      x[c] = p.x[std::min(first + c, p.count - 1)];
      y[c] = p.coefficients[0];
    }
    for (int k = 1; k < TERMS; ++k) {
      for (int c = 0; c < CHAINS; ++c) y[c] = y[c] * x[c] + p.coefficients[k];
    }
    for (int c = 0; c < CHAINS; ++c) p.y[std::min(first + c, p.count - 1)] = y[c];
  }
  return ran("seven_chains");
}

const bool IS_ADDED = add_kernel<many_chains>({"polynomial", "cpu", "optimized"});

}  // namespace
}  // namespace flbench::chapters::occupancy
