// SPDX-License-Identifier: Apache-2.0
// Bank conflicts: a tile as wide as there are banks puts a whole column in one bank, so a warp that
// reads its threads' rows is served one lane after another.
//
// Warp divergence: neighbouring threads take neighbouring elements, which are of different kinds.
// So every warp runs all four iterations, each with a quarter of its lanes.
#include "chapters/ch06_kernel_basics/kernels.cuh"

namespace flbench::chapters::kernel_basics {
namespace {

struct InOrder {
  static constexpr const char* NAME = "elements_in_order";
  __device__ static int element() { return threadIdx.x; }
};

const bool IS_ADDED = add_technique<RowSums<WIDTH>>({"row_sums", "cuda", "baseline"}) &&
                      add_technique<Iterations<InOrder>>({"iterations", "cuda", "baseline"});

}  // namespace
}  // namespace flbench::chapters::kernel_basics
