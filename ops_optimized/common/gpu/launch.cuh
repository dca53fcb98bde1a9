// SPDX-License-Identifier: Apache-2.0
// Launches that need more than flbench/gpu_kernel.cuh offers: dynamic shared memory, clusters,
// programmatic dependent launch, and the occupancy query that sizes a persistent grid.
#pragma once

#include "flbench/gpu_kernel.cuh"

namespace flbench::gpu {

struct BlockShape {
  dim3 threads;
  int shared_bytes = 0;
  int cluster = 1;  ///< Blocks in a cluster.
  /// Programmatic dependent launch (PDL), which needs has_clusters(): the launch may overlap the
  /// kernel before it. The kernel must call grid_dependency_wait() before it touches memory.
  bool is_dependent = false;
};

/// The block's `shared_bytes`.
__device__ inline uint4* dynamic_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return dynamic_shared;
}

__device__ inline void launch_dependents() {
#if FLBENCH_GPU_HOPPER_PTX
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns once the kernel before has ended, and what it wrote is visible.
__device__ inline void grid_dependency_wait() {
#if FLBENCH_GPU_HOPPER_PTX
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Whether the card has clusters, and this build has code for them that it can run.
bool has_clusters(const KernelCall& call);

/// A kernel's __launch_bounds__, in the build of it that this card runs. The answer is cached.
int max_threads_per_block(const void* kernel);

/// The most dynamic shared memory that any of our blocks may ask for.
int shared_bytes_limit();

/// The card's theoretical memory bandwidth.
double memory_bytes_per_us();

/// How many clusters, or else blocks, are resident on the card at once; 0 if the shape does not
/// fit. The answer is cached. A launch with over 48 KB, or over 8 blocks to a cluster, needs this
/// call first.
int capacity(const void* kernel, const BlockShape& shape);

/// Launches with a cluster dimension, or as a programmatic dependent launch.
void start_with_attributes(const KernelCall& call, const void* kernel, int64_t blocks,
                           const BlockShape& shape, void** arguments);

template <class... Params>
KernelResult launch_shaped(const KernelCall& call, const char* name, void (*kernel)(Params...),
                           int64_t blocks, const BlockShape& shape,
                           typename TypeTag<Params>::Type... args) {
  if (blocks > MAX_GRID_BLOCKS) return declined("needs more blocks than a grid can hold");
  if (shape.cluster == 1 && !shape.is_dependent) {
    FLBENCH_GPU_START(kernel, blocks, shape.threads, shape.shared_bytes, call.stream)(args...);
  } else {
    void* arguments[] = {&args...};
    start_with_attributes(call, reinterpret_cast<const void*>(kernel), blocks, shape, arguments);
  }
  return launched(name);
}

inline int power_of_two_from(int64_t value, int limit) {
  int power = 1;
  while (power < value && power < limit) power *= 2;
  return power;
}

}  // namespace flbench::gpu
