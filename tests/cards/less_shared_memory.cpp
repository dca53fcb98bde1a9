// SPDX-License-Identifier: Apache-2.0
// Tells a library's kernels that a block can have no more than SHARED_KIB of shared memory. They
// ask the driver for no more than they are told, so it refuses a launch that is over.
#include <cuda_runtime_api.h>

#include <algorithm>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" cudaError_t __real_cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device);

extern "C" cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  const cudaError_t error = __real_cudaDeviceGetAttribute(value, which, device);
  if (which == cudaDevAttrMaxSharedMemoryPerBlockOptin) *value = std::min(*value, SHARED_KIB << 10);
  return error;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
