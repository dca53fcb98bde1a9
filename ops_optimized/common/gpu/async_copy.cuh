// SPDX-License-Identifier: Apache-2.0
// Asynchronous copies from global to shared memory (cp.async). Where the toolkit has no pipeline
// header, each copy is synchronous.
#pragma once

#include "flbench/gpu_kernel.cuh"

#ifndef FLBENCH_GPU_ASYNC_COPY
#if __has_include(<cuda_pipeline.h>)
#define FLBENCH_GPU_ASYNC_COPY 1
#else
#define FLBENCH_GPU_ASYNC_COPY 0
#endif
#endif

#if FLBENCH_GPU_ASYNC_COPY
#include <cuda_pipeline.h>
#endif

namespace flbench::gpu::async_copy {

/// Copies one `Word`, of 4, 8 or 16 bytes, to which both addresses are aligned.
template <class Word>
__device__ void start(Word* shared, const void* global) {
#if FLBENCH_GPU_ASYNC_COPY
  __pipeline_memcpy_async(shared, global, sizeof(Word));
#else
  // As bytes, since the reader's type may be another. nvcc 13.0 fails without the cast.
  const Word word = __ldg(static_cast<const Word*>(global));
  memcpy(__builtin_assume_aligned(static_cast<void*>(shared), sizeof(Word)), &word, sizeof(Word));
#endif
}

/// The same with a predicate: if it is false, the copy fills with zeros. With PTX it has no branch.
template <class Word>
__device__ void start_if(bool is_given, Word* shared, const void* global) {
#if FLBENCH_GPU_ASYNC_COPY && FLBENCH_GPU_PTX && __CUDA_ARCH__ >= 800
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  const uint32_t bytes = is_given ? sizeof(Word) : 0;
  if constexpr (sizeof(Word) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(target), "l"(global),
                 "r"(bytes), "n"(sizeof(Word))
                 : "memory");
  }
#else
  if (is_given) {
    start(shared, global);
  } else {
    memset(shared, 0, sizeof(Word));
  }
#endif
}

/// Commits a group of this thread's copies.
__device__ inline void commit() {
#if FLBENCH_GPU_ASYNC_COPY
  __pipeline_commit();
#endif
}

/// Returns once all but the thread's newest `PENDING` groups have arrived.
template <int PENDING>
__device__ void wait() {
#if FLBENCH_GPU_ASYNC_COPY
  __pipeline_wait_prior(PENDING);
#endif
}

}  // namespace flbench::gpu::async_copy
