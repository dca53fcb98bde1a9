// SPDX-License-Identifier: Apache-2.0
// log_softmax. The bound is memory bandwidth. As with softmax, a row is read from memory once, with
// vectorized accesses, and then stays in a GPU's registers or a CPU's cache.
#include "ops_optimized/common/rows.h"
#include "ops_optimized/softmax/softmax_math.h"

namespace flbench::softmax {
namespace {

FLBENCH_ROW_KERNEL("log_softmax", LogForward);
FLBENCH_ROW_KERNEL("log_softmax_backward", LogBackward);

}  // namespace
}  // namespace flbench::softmax
