// SPDX-License-Identifier: Apache-2.0
// The CUDA runtime's objects, owned, and what the chapters ask of it.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>

#include "chapters/common/cpp/technique.h"
#include "flbench/gpu_kernel.cuh"

namespace flbench::chapters {

using gpu::ceil_div;

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline cudaStream_t stream_of(const KernelCall& call) {
  return static_cast<cudaStream_t>(call.stream);
}

template <class T, auto RELEASE>
struct Releaser {
  void operator()(T* handle) const { RELEASE(handle); }
};
template <class T, auto RELEASE>
using Owned = std::unique_ptr<T, Releaser<T, RELEASE>>;

using Event = Owned<CUevent_st, cudaEventDestroy>;
using Stream = Owned<CUstream_st, cudaStreamDestroy>;
using DeviceFloats = Owned<float, cudaFree>;
using PinnedFloats = Owned<float, cudaFreeHost>;

inline Event make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags));
  return Event(event);
}

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

inline DeviceFloats device_floats(int64_t count) {
  float* data = nullptr;
  check(cudaMalloc(&data, count * sizeof(float)));
  return DeviceFloats(data);
}

inline PinnedFloats pinned_floats(int64_t count) {
  float* data = nullptr;
  check(cudaMallocHost(&data, count * sizeof(float)));
  return PinnedFloats(data);
}

/// Between host and device, whichever way the pointers say.
inline void copy_floats(float* to, const float* from, int64_t count, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault, stream));
}

/// The median time of what `queue` puts on the stream. An untimed call goes ahead of each, to hide
/// its launch.
template <class Queue>
double stream_ms(cudaStream_t stream, Queue queue) {
  const Event start = make_event(cudaEventDefault), stop = make_event(cudaEventDefault);
  std::array<float, 9> times{};
  for (float& ms : times) {
    queue();
    check(cudaEventRecord(start.get(), stream));
    queue();
    check(cudaEventRecord(stop.get(), stream));
    check(cudaEventSynchronize(stop.get()));
    check(cudaEventElapsedTime(&ms, start.get(), stop.get()));
  }
  check(cudaGetLastError());
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

}  // namespace flbench::chapters
