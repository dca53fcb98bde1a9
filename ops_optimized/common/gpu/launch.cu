// SPDX-License-Identifier: Apache-2.0
#include <map>
#include <mutex>
#include <tuple>

#include "ops_optimized/common/gpu/launch.cuh"

#define FLBENCH_HAS_CLUSTER_API (CUDART_VERSION >= 11080)

namespace flbench::gpu {
namespace {

/// Left for the reductions' static shared memory.
constexpr int STATIC_SHARED_BYTES = 2048;

__global__ void probe() {}

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  cudaDeviceGetAttribute(&value, which, current_device());
  return value;
}

#if FLBENCH_HAS_CLUSTER_API
struct ClusterLaunch {
  ClusterLaunch(int64_t blocks, const BlockShape& shape, cudaStream_t stream) {
    config = {dim3(blocks), shape.threads, static_cast<size_t>(shape.shared_bytes),
              stream,       attributes,    0};
    if (shape.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
    }
    if (shape.follows) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
  }
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{};
};
#endif

int measure_capacity(const void* kernel, const BlockShape& shape) {
  if (shape.shared_bytes > shared_bytes_limit()) return 0;
  if (shape.shared_bytes > 0) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_limit());
  }
  int count = 0;
  if (shape.cluster == 1) {
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, shape.threads.x * shape.threads.y,
                                                  shape.shared_bytes);
    count *= attribute(cudaDevAttrMultiProcessorCount);
  } else {
#if FLBENCH_HAS_CLUSTER_API
    cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    const ClusterLaunch launch(shape.cluster, shape, nullptr);
    cudaOccupancyMaxActiveClusters(&count, kernel, &launch.config);
#endif
  }
  return cudaGetLastError() == cudaSuccess ? count : 0;
}

template <class Key, class Compute>
int remembered(const Key& key, Compute compute) {
  static std::mutex mutex;
  static auto& known = *new std::map<Key, int>;
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = known.find(key);
  return found != known.end() ? found->second : known[key] = compute();
}

}  // namespace

bool has_clusters(const KernelCall& call) {
  if (!FLBENCH_HAS_CLUSTER_API || (call.device->capabilities & HAS_CLUSTER_SUPPORT) == 0) {
    return false;
  }
  // A newer card may be running code that was compiled for an older one.
  return remembered(current_device(), [] {
           cudaFuncAttributes attributes{};
           cudaFuncGetAttributes(&attributes, probe);
           return attributes.ptxVersion;
         }) >= 90;
}

int shared_bytes_limit() {
  return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - STATIC_SHARED_BYTES;
}

int capacity(const void* kernel, const BlockShape& shape) {
  return remembered(std::tuple(current_device(), kernel, shape.threads.x * shape.threads.y,
                               shape.shared_bytes, shape.cluster),
                    [&] { return measure_capacity(kernel, shape); });
}

KernelResult launch_untyped(const KernelCall& call, const char* name, const void* kernel,
                            int64_t blocks, const BlockShape& shape, void** arguments) {
  if (blocks > MAX_GRID_BLOCKS) return declined("needs more blocks than a grid can hold");
  const auto stream = static_cast<cudaStream_t>(call.stream);
  if (shape.cluster == 1 && !shape.follows) {
    cudaLaunchKernel(kernel, dim3(blocks), shape.threads, arguments, shape.shared_bytes, stream);
  } else {
#if FLBENCH_HAS_CLUSTER_API
    const ClusterLaunch launch(blocks, shape, stream);
    cudaLaunchKernelExC(&launch.config, kernel, arguments);
#endif
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? ran(name) : failed(cudaGetErrorString(error));
}

}  // namespace flbench::gpu
