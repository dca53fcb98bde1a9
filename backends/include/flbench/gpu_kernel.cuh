// SPDX-License-Identifier: Apache-2.0
// Conveniences for CUDA kernels written against flbench/kernel.h. C++17 and CUDA 11.6.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "flbench/kernel.h"

/// The platform that GPU kernels register under, and the threads in one of its warps.
#ifndef FLBENCH_GPU_PLATFORM
#define FLBENCH_GPU_PLATFORM "cuda"
#endif
#ifndef FLBENCH_GPU_LANES
#define FLBENCH_GPU_LANES 32
#endif

namespace flbench::gpu {

constexpr int64_t MAX_GRID_BLOCKS = 0x7fffffff;

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

/// Calls `body(TypeTag<T>{})` with float, __half or __nv_bfloat16, or declines.
template <class Body>
KernelResult dispatch_float(const KernelCall& call, Body body) {
  return flbench::dispatch_float<__half, __nv_bfloat16>(call, body);
}

/// The same, for an operator whose operands have several types.
template <class Body>
KernelResult dispatch_float(DType dtype, Body body) {
  return flbench::dispatch_float<__half, __nv_bfloat16>(dtype, body);
}

/// Launches `kernel` on the call's stream, checks the launch, and reports it as `name`.
template <class... Params, class... Args>
KernelResult launch(const KernelCall& call, const char* name, void (*kernel)(Params...),
                    int64_t blocks, dim3 threads, Args... args) {
  if (blocks > MAX_GRID_BLOCKS) return declined("needs more blocks than a grid can hold");
  kernel<<<static_cast<unsigned>(blocks), threads, 0, static_cast<cudaStream_t>(call.stream)>>>(
      args...);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? ran(name) : failed(cudaGetErrorString(error));
}

}  // namespace flbench::gpu
