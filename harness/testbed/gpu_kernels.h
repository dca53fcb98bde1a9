// SPDX-License-Identifier: Apache-2.0
// The harness's own GPU kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace flbench::harness {

/// Occupies one thread for a number of clock cycles. It waits for nothing, so it cannot deadlock.
cudaError_t launch_spin(int64_t cycles, cudaStream_t stream);
cudaError_t launch_fill(uint16_t* data, size_t count, uint16_t value, cudaStream_t stream);

}  // namespace flbench::harness
