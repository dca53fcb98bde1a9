// SPDX-License-Identifier: Apache-2.0
#include <map>
#include <mutex>
#include <stdexcept>
#include <tuple>

#include "ops_optimized/common/gpu/launch.cuh"

#define FLBENCH_HAS_CLUSTER_API (FLBENCH_GPU_PTX && CUDART_VERSION >= 11080)

namespace flbench::gpu {
namespace {

/// Left for the reductions' static shared memory.
constexpr int STATIC_SHARED_BYTES = 2048;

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
__global__ void probe() {}

struct ClusterLaunch {
  ClusterLaunch(int64_t blocks, const BlockShape& shape, cudaStream_t stream) {
    config = {dim3(blocks), shape.threads, static_cast<size_t>(shape.shared_bytes),
              stream,       attributes,    0};
    if (shape.cluster > 1) {
      attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
    }
    if (shape.is_dependent) {
      attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
  }
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{};
};
#endif

/// At least shared_bytes_limit().
int own_shared_bytes_limit([[maybe_unused]] const void* kernel) {
#if FLBENCH_HAS_CLUSTER_API
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, kernel);
  if (attributes.sharedSizeBytes == 0) return shared_bytes_limit() + STATIC_SHARED_BYTES;
#endif
  return shared_bytes_limit();
}

int measure_capacity(const void* kernel, const BlockShape& shape) {
  const int limit = own_shared_bytes_limit(kernel);
  if (shape.shared_bytes > limit) return 0;
  if (shape.shared_bytes > 0)
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit);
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
int cached(const Key& key, Compute compute) {
  static std::mutex mutex;
  static auto& known = *new std::map<Key, int>;
  const std::lock_guard<std::mutex> lock(mutex);
  const auto found = known.find(key);
  return found != known.end() ? found->second : known[key] = compute();
}

}  // namespace

int shared_bytes_limit() {
  return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - STATIC_SHARED_BYTES;
}

int capacity(const void* kernel, const BlockShape& shape) {
  return cached(std::tuple(current_device(), kernel, shape.threads.x * shape.threads.y,
                           shape.shared_bytes, shape.cluster),
                [&] { return measure_capacity(kernel, shape); });
}

#if FLBENCH_HAS_CLUSTER_API

bool has_clusters(const KernelCall& call) {
  constexpr uint64_t NEEDED = HAS_CLUSTER_SUPPORT | HAS_PTX_SUPPORT;
  if ((call.device->capabilities & NEEDED) != NEEDED) return false;
  // A newer card may be running code that was compiled for an older one.
  return cached(current_device(), [] {
           cudaFuncAttributes attributes{};
           cudaFuncGetAttributes(&attributes, probe);
           return attributes.ptxVersion;
         }) >= 90;
}

double memory_bytes_per_us() {
  // Asking for the clock takes a millisecond.
  return cached(current_device(), [] {
    const int64_t kilohertz = attribute(cudaDevAttrMemoryClockRate);
    return static_cast<int>(2 * kilohertz * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8000);
  });
}

int max_threads_per_block(const void* kernel) {
  return cached(std::pair(current_device(), kernel), [&] {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernel);
    return attributes.maxThreadsPerBlock;
  });
}

void start_with_attributes(const KernelCall& call, const void* kernel, int64_t blocks,
                           const BlockShape& shape, void** arguments) {
  const ClusterLaunch launch(blocks, shape, static_cast<cudaStream_t>(call.stream));
  cudaLaunchKernelExC(&launch.config, kernel, arguments);
}

#else

bool has_clusters(const KernelCall& /*call*/) {
  return false;
}

void start_with_attributes(const KernelCall& /*call*/, const void* /*kernel*/, int64_t /*blocks*/,
                           const BlockShape& /*shape*/, void** /*arguments*/) {
  throw std::logic_error("a launch needs clusters, and has_clusters() is false");
}

#endif

}  // namespace flbench::gpu
