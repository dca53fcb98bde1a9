// SPDX-License-Identifier: Apache-2.0
// What the device can do at best, measured with PyTorch's own copy and matmul. Each figure is
// measured once in a process. One that cannot be had, as for want of memory, is absent.
#pragma once

#include "harness/lab.h"
#include "harness/timing/timer.h"

namespace flbench::harness {

class Ceilings {
 public:
  explicit Ceilings(const Lab& lab) : lab_(lab) {}

  /// Of a copy far larger than the cache.
  std::optional<double> peak_gbps();
  /// Of a copy that reads and writes `bytes` in all.
  std::optional<double> copy_gbps(double bytes, TimerKind kind);
  std::optional<double> peak_tflops(at::ScalarType dtype);

 private:
  const Lab& lab_;
  std::map<std::pair<double, TimerKind>, std::optional<double>> copies_;
  std::map<at::ScalarType, std::optional<double>> matmuls_;
};

}  // namespace flbench::harness
