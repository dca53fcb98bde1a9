// SPDX-License-Identifier: Apache-2.0
// TMA: asynchronous copies of boxes between global and shared memory.
//
// A box is TMA's word for the tile that one copy moves. Here its rows are 128 bytes, it is aligned
// to 1024 bytes, and it has the 128-byte swizzle that wgmma reads: see swizzled(). Elements outside
// the tensor are loaded as zero, and are not stored.
#pragma once

#include <cuda.h>

#include "ops_optimized/common/gpu/hopper/pipeline.cuh"

namespace flbench::gpu::hopper {

constexpr int SWIZZLE_BYTES = 128;
constexpr int BOX_ALIGNMENT = 8 * SWIZZLE_BYTES;

/// [planes, rows, width] elements of 1, 2 or 4 bytes, contiguous along the width. Those of 4 are
/// floats, which a load rounds to TF32.
struct Layout {
  const void* data;
  int element_bytes;
  int64_t width, rows, planes;
  int64_t row_stride, plane_stride;

  bool suits_tma() const;
};

/// A map for boxes of `box_rows` rows. A kernel takes it as a __grid_constant__ parameter.
CUtensorMap tensor_map(const Layout& layout, int box_rows);

/// The coordinates of a box's first element, which must lie on a 16-byte boundary.
struct BoxCoord {
  int column, row, plane;
};

/// The byte offset in a box of a row's 16-byte `chunk`.
__host__ __device__ constexpr int swizzled(int row, int chunk) {
  return row * SWIZZLE_BYTES + (chunk ^ row % 8) * 16;
}

/// Prefetches a tensor map, ahead of its first copy.
__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

/// With `blocks` over 1, the box is multicast to that many blocks of the cluster, and signals each
/// one's mbarrier. Loads carry no cache hint: on lines that many blocks read, even evict_normal is
/// far slower than none.
__device__ inline void tma_load(void* shared, const CUtensorMap& map, BoxCoord at,
                                Mbarrier& barrier, int blocks = 1) {
#define FLBENCH_TMA_LOAD(form, rest)                                                              \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" form \
               " [%0], [%1, {%2, %3, %4}], [%5]" rest ";" ::"r"(shared_address(shared)),          \
               "l"(&map), "r"(at.column), "r"(at.row), "r"(at.plane), "r"(barrier.address()),     \
               "h"(static_cast<uint16_t>((1 << blocks) - 1))                                      \
               : "memory")
  if (blocks == 1) {
    FLBENCH_TMA_LOAD("", "");
  } else {
    FLBENCH_TMA_LOAD(".multicast::cluster", ", %6");
  }
#undef FLBENCH_TMA_LOAD
}

/// A bulk copy of contiguous bytes, with no tensor map. Addresses and length are multiples of 16.
__device__ inline void bulk_load(void* shared, const void* global, int bytes, Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(barrier.address())
      : "memory");
}

/// Each thread that has written to a box calls this before TMA or wgmma reads it.
__device__ inline void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void tma_store(const void* shared, const CUtensorMap& map, BoxCoord at) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; "
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.column), "r"(at.row), "r"(at.plane), "r"(shared_address(shared))
      : "memory");
}

/// Makes this thread's bulk stores and reductions since the last one a group, for tma_store_wait().
__device__ inline void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// A bulk store of contiguous bytes. It needs a commit.
__device__ inline void bulk_store(const void* shared, void* global, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global),
               "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

/// Atomically adds contiguous floats to those in global memory. It needs a commit.
__device__ inline void bulk_reduce_add(const void* shared, float* global, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

/// Returns once all but this thread's newest `PENDING` stores have read their boxes.
template <int PENDING>
__device__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

/// A warp writes four 8 by 8 matrices of 16-bit pairs in the accumulator's layout. Lane 8 s + r
/// gives the address for row r of matrix s, or with `TRANSPOSES` for its column r.
template <bool TRANSPOSES>
__device__ void stmatrix_at(void* row, const uint32_t (&pairs)[4]) {
#define FLBENCH_STMATRIX(form)                                                   \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" form                              \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), \
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])        \
               : "memory")
  if constexpr (TRANSPOSES) {
    FLBENCH_STMATRIX(".trans");
  } else {
    FLBENCH_STMATRIX("");
  }
#undef FLBENCH_STMATRIX
}

/// The same for 16 rows by 16 columns of a box.
__device__ inline void stmatrix(void* box, int first_chunk, const uint32_t (&pairs)[4]) {
  const int lane = threadIdx.x % LANES;
  stmatrix_at<false>(static_cast<char*>(box) + swizzled(lane % 16, first_chunk + lane / 16), pairs);
}

}  // namespace flbench::gpu::hopper
