// SPDX-License-Identifier: Apache-2.0
// Under an AllocationWatch, what PyTorch allocates is reported to it, poisoned and given guard
// bands. Outside one, these change nothing, and so they stay for the life of the process.
#pragma once

#include <c10/core/Device.h>

namespace c10::cuda::CUDACachingAllocator {
class CUDAAllocator;
}

namespace flbench::harness {

/// While a GPU is under test, host memory is left alone.
void watch_cpu_allocator(bool is_under_test);
void watch_gpu_allocator(c10::Device gpu);

/// From c10's registry, since PyTorch's CUDA libraries are not linked.
c10::cuda::CUDACachingAllocator::CUDAAllocator& caching_allocator();

}  // namespace flbench::harness
