// SPDX-License-Identifier: Apache-2.0
// Softmax on a GPU. The bound is memory bandwidth. The baseline reads each row three times, an
// element at a time. Here it is read once, 16 bytes per access, and stays in registers, those of a
// whole cluster if it is wide. It is an online softmax: each thread finds its own maximum and sum,
// and one reduction merges both.
#include "ops_optimized/common/gpu/rows.cuh"
#include "ops_optimized/softmax/softmax_math.h"

namespace flbench::softmax {
namespace {

template <class Math>
struct Forward : OfLogits {
  template <class Row>
  __device__ void operator()(Row& row) const {
    const Pair<float> found = row.peak_and_total();
    const float scale = Math::reciprocal(found.second);
    row.write([&](auto& at) { at.put(0, Math::exp(at.in(0) - found.first) * scale); });
  }
};

FLBENCH_ROW_KERNEL("softmax", Forward);
FLBENCH_ROW_KERNEL("softmax_backward", Backward);

}  // namespace
}  // namespace flbench::softmax
