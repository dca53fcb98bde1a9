// SPDX-License-Identifier: Apache-2.0
// The harness's own GPU kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace flbench::harness {

/// Occupies one thread for a number of clock cycles. It waits for nothing, so it cannot deadlock.
cudaError_t launch_spin(int64_t cycles, cudaStream_t stream);
/// Spins in the same way, and stores how many of the cycles it was not running in.
cudaError_t launch_preemption_probe(int64_t cycles, int64_t* lost_cycles, cudaStream_t stream);
/// Loads a buffer of zeros through L2.
cudaError_t launch_read(void* zeros, size_t bytes, cudaStream_t stream);
cudaError_t launch_fill(uint16_t* data, size_t count, uint16_t value, cudaStream_t stream);

}  // namespace flbench::harness
