// SPDX-License-Identifier: Apache-2.0
// The three steps, for any part of the data and on any stream.
#pragma once

#include <stdexcept>

#include "chapters/ch11_streams/problem.h"
#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::streams {

constexpr int THREADS = 256;

static __global__ void decaying_sum(float* values, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (i >= count) return;
  const float x = values[i];
  float y = 0;
#pragma unroll 64
  for (int step = 0; step < STEPS; ++step) y = y * DECAY + x;
  values[i] = y;
}

struct Part {
  int64_t first, count;
  cudaStream_t stream;
};

class RoundTrip : public Technique {
 protected:
  void prepare(const KernelCall& call) final {
    cudaPointerAttributes input{};
    check(cudaPointerGetAttributes(&input, call.inputs[0].data));
    if (input.type != cudaMemoryTypeHost)
      throw std::runtime_error("its input is not pinned, so no upload could overlap");
    if (!on_device_) on_device_ = device_floats(call.inputs[0].numel());
  }

  void upload(const KernelCall& call, Part part) const {
    copy_floats(on_device_.get() + part.first, call.inputs[0].as<float>() + part.first, part.count,
                part.stream);
  }

  void compute(Part part) const {
    decaying_sum<<<ceil_div(part.count, THREADS), THREADS, 0, part.stream>>>(
        on_device_.get() + part.first, part.count);
  }

  void download(const KernelCall& call, Part part) const {
    copy_floats(call.outputs[0].as<float>() + part.first, on_device_.get() + part.first, part.count,
                part.stream);
  }

 private:
  DeviceFloats on_device_;
};

}  // namespace flbench::chapters::streams
