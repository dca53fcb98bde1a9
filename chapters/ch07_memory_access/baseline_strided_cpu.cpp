// SPDX-License-Identifier: Apache-2.0
// A CPU moves lines of 64 bytes. A loop that steps by a row uses 4 bytes of each, and has lost the
// line by the time that it comes back for the next 4.
#include "chapters/ch07_memory_access/matrices.h"

namespace flbench::chapters::memory_access {
namespace {

KernelResult copy(const KernelCall& call) {
  const Matrices m(call);
#pragma omp parallel for
  for (int64_t column = 0; column < m.columns; ++column) {
    for (int64_t row = 0; row < m.rows; ++row)
      m.to[row * m.columns + column] = m.from[row * m.columns + column];
  }
  return ran("down_columns");
}

KernelResult transpose(const KernelCall& call) {
  const Matrices m(call);
#pragma omp parallel for
  for (int64_t row = 0; row < m.rows; ++row) {
    for (int64_t column = 0; column < m.columns; ++column)
      m.to[column * m.rows + row] = m.from[row * m.columns + column];
  }
  return ran("naive");
}

const bool IS_ADDED = add_kernel<copy>({"copy", "cpu", "baseline"}) &&
                      add_kernel<transpose>({"transpose", "cpu", "baseline"});

}  // namespace
}  // namespace flbench::chapters::memory_access
