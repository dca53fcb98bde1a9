// SPDX-License-Identifier: Apache-2.0
// The steps, and a clock on how long the host takes to queue them.
#pragma once

#include <chrono>
#include <vector>

#include "chapters/ch12_graphs/problem.h"
#include "chapters/common/cpp/runtime.cuh"

namespace flbench::chapters::graphs {

constexpr int THREADS = 256;

static __global__ void diffuse(const float* from, float* to, int64_t cells) {
  const int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (i >= cells) return;
  to[i] = (from[i == 0 ? cells - 1 : i - 1] + from[i + 1 == cells ? 0 : i + 1]) / 4 + from[i] / 2;
}

class Diffusion : public Technique {
 protected:
  void prepare(const KernelCall& call) override {
    if (!spare_) spare_ = device_floats(call.inputs[0].numel());
  }

  void queue_steps(const KernelCall& call, cudaStream_t stream) const {
    const int64_t cells = call.inputs[0].numel();
    const float* from = call.inputs[0].as<float>();
    for (int step = 0; step < STEPS; ++step) {
      float* to = step % 2 == 0 ? spare_.get() : call.outputs[0].as<float>();
      diffuse<<<ceil_div(cells, THREADS), THREADS, 0, stream>>>(from, to, cells);
      from = to;
    }
  }

  template <class Launch>
  void clocked(Launch launch) {
    const auto start = std::chrono::steady_clock::now();
    launch();
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    launch_us_.push_back(taken.count());
  }

  double median_launch_us() {
    std::sort(launch_us_.begin(), launch_us_.end());
    return launch_us_.at(launch_us_.size() / 2);
  }

 private:
  DeviceFloats spare_;
  std::vector<double> launch_us_;
};

}  // namespace flbench::chapters::graphs
