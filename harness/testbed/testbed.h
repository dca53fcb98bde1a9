// SPDX-License-Identifier: Apache-2.0
// The device under test, as the timers need it.
#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <functional>
#include <memory>

#include "backends/platforms/nvml.h"
#include "harness/testbed/graph_recorder.h"
#include "harness/testbed/run_queue_watch.h"
#include "harness/testbed/tracer.h"
#include "reports/run/run.h"

namespace flbench::harness {

class Stopwatch {
 public:
  double us() const {
    return std::chrono::duration<double, std::micro>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

struct Reading {
  double us = 0;
  /// How much longer it took to wait for the whole device than for the current stream.
  double uncovered_us = 0;
  bool launch_hidden = true;  ///< Whether all the work was queued before the clock started.
  bool is_disturbed = false;  ///< Whether a thread waited for a CPU for a notable part of it.
};

class Testbed {
 public:
  virtual ~Testbed() = default;

  virtual c10::Device device() const = 0;
  /// Its fields of the run's environment.
  virtual Json describe() const = 0;
  virtual int64_t available_bytes() const = 0;
  virtual int64_t total_bytes() const = 0;
  virtual std::optional<double> theoretical_gbps() const { return std::nullopt; }
  virtual GpuState gpu_state() const { return {}; }

  /// Whether another process is taking turns on the GPU. It takes a few milliseconds to tell.
  virtual bool is_time_sliced() { return false; }

  /// Has AllocationWatch told of raw blocks too, and returns whether it will be. Call it again once
  /// more libraries may have been loaded.
  virtual bool install_hooks() = 0;
  /// They would slow a timed call.
  virtual void remove_hooks() = 0;

  /// Whether this is an NVIDIA GPU, and PyTorch has loaded CUPTI.
  virtual bool can_trace() const { return false; }
  /// Installs the hooks, which must stay for as long as the tracer does. Null if it cannot trace,
  /// or a profiler holds CUPTI.
  virtual std::unique_ptr<Tracer> start_tracing() { return nullptr; }
  /// Not null if it can trace.
  virtual std::unique_ptr<GraphRecorder> make_graph_recorder() { return nullptr; }

  /// Evicts whatever a benchmark touches from the last-level cache. It only reads, so the lines
  /// that it leaves are clean, and the timed call does not pay for writing them back.
  virtual void flush_cache() = 0;
  /// Keeps the current stream busy for a while, and returns at once.
  virtual void stall(double /*us*/) {}
  virtual void start_clock() = 0;
  /// Waits for the device, after `then` has queued whatever is to follow the timed work.
  virtual Reading stop_clock(const std::function<void()>& then) = 0;
  /// Waits for every stream.
  virtual void synchronize() {}
  /// After an error: frees what it can, and says whether the device still works.
  virtual bool recover() { return true; }

  /// A named range on a profiler's timeline, if flbench was built with NVTX.
  void push_range(const std::string& name);
  void pop_range();
  /// Calls `body` in a range that covers every thread, as a pushed one does not.
  void in_process_range(const std::string& name, const std::function<void()>& body);

  RunQueueWatch run_queue;
};

/// Each also has PyTorch's allocator report to AllocationWatch, so a process has one at a time.
std::unique_ptr<Testbed> make_cpu_testbed();
std::unique_ptr<Testbed> make_gpu_testbed(c10::DeviceIndex index);

}  // namespace flbench::harness
