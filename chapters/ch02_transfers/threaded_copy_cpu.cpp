// SPDX-License-Identifier: Apache-2.0
#include "chapters/ch02_transfers/threaded_copy.h"

#include <algorithm>

namespace flbench::chapters::transfers {

void threaded_copy(float* to, const float* from, int64_t count) {
  constexpr int64_t PIECE = 1 << 15;
#pragma omp parallel for
  for (int64_t first = 0; first < count; first += PIECE) {
    std::copy_n(from + first, std::min(PIECE, count - first), to + first);
  }
}

}  // namespace flbench::chapters::transfers
