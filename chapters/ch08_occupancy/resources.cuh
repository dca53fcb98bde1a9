// SPDX-License-Identifier: Apache-2.0
// A launch's use of an SM's resources, and its occupancy, as the runtime reports them.
#pragma once

#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::occupancy {

template <class Kernel>
int resident_blocks(Kernel kernel, int threads) {
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, 0));
  return blocks;
}

template <class Kernel>
Facts resources(Kernel kernel, int threads) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel));
  int room = 0;
  check(cudaDeviceGetAttribute(&room, cudaDevAttrMaxThreadsPerMultiProcessor, current_device()));
  return {{"optimization.registers_per_thread", attributes.numRegs},
          {"optimization.shared_mem_bytes", attributes.sharedSizeBytes},
          {"optimization.threads_per_block", threads},
          {"optimization.blocks_per_sm", resident_blocks(kernel, threads)},
          {"optimization.max_threads_per_sm", room}};
}

}  // namespace flbench::chapters::occupancy
