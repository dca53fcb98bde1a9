// SPDX-License-Identifier: Apache-2.0
// One float of padding starts each row a bank further on, so a column has no bank conflict.
//
// Each of a block's four warps takes all the elements of one kind, so no warp diverges.
#include "chapters/ch06_kernel_basics/kernels.cuh"

namespace flbench::chapters::kernel_basics {
namespace {

struct ByKind {
  static constexpr const char* NAME = "a_kind_to_each_warp";
  __device__ static int element() { return threadIdx.x % WIDTH * KINDS + threadIdx.x / WIDTH; }
};

const bool IS_ADDED = add_technique<RowSums<WIDTH + 1>>({"row_sums", "cuda", "optimized"}) &&
                      add_technique<Iterations<ByKind>>({"iterations", "cuda", "optimized"});

}  // namespace
}  // namespace flbench::chapters::kernel_basics
