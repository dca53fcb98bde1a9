// SPDX-License-Identifier: Apache-2.0
// Copies of boxes between global and shared memory, by the tensor memory accelerator.
//
// A box is some lines of 128 bytes, on a 1024-byte boundary of shared memory. It is swizzled as
// wgmma reads it: see swizzled(). What lies outside the tensor is read as zero, and is not written.
#pragma once

#include <cuda.h>

#include "ops_optimized/common/gpu/hopper/ring.cuh"

namespace flbench::gpu::hopper {

constexpr int LINE_BYTES = 128;
constexpr int BOX_ALIGNMENT = 8 * LINE_BYTES;

/// [planes, rows, width] elements of 1 or 2 bytes, contiguous along the width.
struct Layout {
  const void* data;
  int element_bytes;
  int64_t width, rows, planes;
  int64_t row_stride, plane_stride;

  bool suits_tma() const;
};

/// For boxes of one line by `box_rows`. A kernel takes it as a __grid_constant__ parameter.
CUtensorMap tensor_map(const Layout& layout, int box_rows);

/// Of a box's first element, which lies on a 16-byte boundary.
struct Corner {
  int column, row, plane;
};

/// Where the 16-byte `chunk` of a line lies in a box.
__host__ __device__ constexpr int swizzled(int line, int chunk) {
  return line * LINE_BYTES + (chunk ^ line % 8) * 16;
}

/// Starts to fetch a map, ahead of its first copy.
__device__ inline void prefetch(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

/// With `blocks` over 1, the box lands at the same place in that many blocks of the cluster, and
/// signals each one's barrier. Otherwise, what `is_read_once` leaves L2 first, and so displaces
/// nothing. Other loads carry no policy at all: on lines that many blocks read, evict_normal is far
/// slower.
__device__ inline void load_box(void* shared, const CUtensorMap& map, Corner at, Barrier& barrier,
                                int blocks = 1, bool is_read_once = false) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#define FLBENCH_TMA_LOAD(form, rest)                                                              \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" form \
               " [%0], [%1, {%2, %3, %4}], [%5]" rest ";" ::"r"(shared_address(shared)),          \
               "l"(&map), "r"(at.column), "r"(at.row), "r"(at.plane), "r"(barrier.address()),     \
               "h"(static_cast<uint16_t>((1 << blocks) - 1)), "l"(policy)                         \
               : "memory")
  if (blocks == 1 && is_read_once) {
    FLBENCH_TMA_LOAD(".L2::cache_hint", ", %7");
  } else if (blocks == 1) {
    FLBENCH_TMA_LOAD("", "");
  } else {
    FLBENCH_TMA_LOAD(".multicast::cluster", ", %6");
  }
#undef FLBENCH_TMA_LOAD
}

/// A plain run of memory. Its addresses and length are multiples of 16.
__device__ inline void load_bytes(void* shared, const void* global, int bytes, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(barrier.address())
      : "memory");
}

/// Each thread that has written to a box calls this before TMA or wgmma reads it.
__device__ inline void publish_to_tma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void store_box(const void* shared, const CUtensorMap& map, Corner at) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; "
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.column), "r"(at.row), "r"(at.plane), "r"(shared_address(shared))
      : "memory");
}

/// Adds a plain run of floats to those in global memory, each atomically. It counts as a store.
__device__ inline void add_floats(const void* shared, float* global, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2; "
      "cp.async.bulk.commit_group;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

/// Returns once all but this thread's newest `PENDING` stores have read their boxes.
template <int PENDING>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

/// A warp writes 16 lines by 16 columns of a box, from pairs in the order of wgmma's accumulators.
__device__ inline void put_fragments(void* box, int first_chunk, const uint32_t (&pairs)[4]) {
  const int lane = threadIdx.x % LANES;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(box) + swizzled(lane % 16, first_chunk + lane / 16)),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

}  // namespace flbench::gpu::hopper
