// SPDX-License-Identifier: Apache-2.0
#include <ATen/Context.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "backends/device/backing_device.h"
#include "harness/testbed/cupti_tracer.h"
#include "harness/testbed/driver_hooks.h"
#include "harness/testbed/gpu_kernels.h"
#include "harness/testbed/guarded_allocator.h"
#include "harness/testbed/testbed.h"

// Another vendor's SDK may have no such header, or one that needs a library of its own.
#if FLBENCH_NVIDIA_TOOLKIT
#include <nvtx3/nvToolsExt.h>
#endif

namespace flbench::harness {
namespace {

/// Longer than a time slice, and then long enough that a display's refresh is a small part of it.
constexpr std::array SLICING_PROBES_US = {3'000.0, 30'000.0};
constexpr double NOTABLE_SLICED_SHARE = 0.1;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::string pci_bus_id(int index) {
  std::array<char, 32> id{};
  check(cudaDeviceGetPCIBusId(id.data(), id.size(), index));
  return id.data();
}

std::pair<int64_t, int64_t> free_and_total_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return {free, total};
}

class GpuTestbed final : public Testbed {
 public:
  explicit GpuTestbed(c10::DeviceIndex index) : index_(index), nvml_(pci_bus_id(index)) {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    c10::impl::getDeviceGuardImpl(c10::kCUDA)->setDevice({c10::kCUDA, index});
    check(cudaSetDevice(index));
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&stop_));
    check(cudaMalloc(&flush_buffer_, flush_bytes_));
    check(cudaMemset(flush_buffer_, 0, flush_bytes_));
    check(cudaMallocHost(&lost_cycles_, sizeof(*lost_cycles_)));
    watch_gpu_allocator({c10::kCUDA, index});
  }

  ~GpuTestbed() override {
    cudaFree(flush_buffer_);
    cudaFreeHost(lost_cycles_);
    cudaEventDestroy(start_);
    cudaEventDestroy(stop_);
  }

  c10::Device device() const override { return {c10::kCUDA, index_}; }

  Json describe() const override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index_));
    Json fields = {{"device", std::string(properties.name)},
                   {"compute_capability", fmt::format("{}.{}", properties.major, properties.minor)},
                   {"multiprocessors", properties.multiProcessorCount},
                   {"max_sm_clock_mhz", cycles_per_us_},
                   {"max_memory_clock_mhz", attribute(cudaDevAttrMemoryClockRate) / 1000}};
    if (const auto driver = nvml_.driver_version()) fields["driver"] = *driver;
    return fields;
  }

  int64_t available_bytes() const override { return free_and_total_bytes().first; }
  int64_t total_bytes() const override { return free_and_total_bytes().second; }

  std::optional<double> theoretical_gbps() const override {
    const double transfers_per_second = 2e3 * attribute(cudaDevAttrMemoryClockRate);
    const double gbps = transfers_per_second * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8e9;
    return gbps > 0 ? std::optional(gbps) : std::nullopt;
  }

  GpuState gpu_state() const override { return nvml_.state(); }

  bool is_time_sliced() override {
    return std::ranges::all_of(SLICING_PROBES_US, [&](double us) {
      const double cycles = us * cycles_per_us_;
      check(gpu_kernels().probe_preemption(std::llround(cycles), lost_cycles_, stream()));
      check(cudaStreamSynchronize(stream()));
      return static_cast<double>(*lost_cycles_) > NOTABLE_SLICED_SHARE * cycles;
    });
  }

  bool install_hooks() override {
    if (!hooks_) hooks_.emplace();
    return hooks_->is_listening();
  }

  void remove_hooks() override { hooks_.reset(); }

  bool can_trace() const override { return has_cupti(); }

  std::unique_ptr<Tracer> start_tracing() override {
    install_hooks();
    return make_cupti_tracer(*hooks_);
  }

  std::unique_ptr<GraphRecorder> make_graph_recorder() override {
    return make_cuda_graph_recorder(device());
  }

  void flush_cache() override { check(gpu_kernels().read(flush_buffer_, flush_bytes_, stream())); }

  void stall(double us) override {
    check(gpu_kernels().spin(std::llround(us * cycles_per_us_), stream()));
  }

  void start_clock() override { check(cudaEventRecord(start_, stream())); }

  Reading stop_clock(const std::function<void()>& then) override {
    check(cudaEventRecord(stop_, stream()));
    const bool launch_hidden = cudaEventQuery(start_) == cudaErrorNotReady;
    then();
    check(cudaStreamSynchronize(stream()));
    // The second wait finds the device idle, and so shows what waiting itself costs.
    const double first_wait_us = timed_wait();
    const double uncovered_us = first_wait_us - timed_wait();
#if FLBENCH_NVIDIA_TOOLKIT
    // Lines that a kernel has marked to be evicted last would outlast the flush, and move the
    // next sample, which may be a peer's, by up to 4% either way. Older cards have none.
    if (cudaCtxResetPersistingL2Cache() != cudaSuccess) cudaGetLastError();
#endif
    float ms = 0;
    check(cudaEventElapsedTime(&ms, start_, stop_));
    return {1e3 * ms, uncovered_us, launch_hidden};
  }

  void synchronize() override { check(cudaDeviceSynchronize()); }

  bool recover() override {
    cudaGetLastError();
    if (cudaDeviceSynchronize() != cudaSuccess) return false;
    caching_allocator().emptyCache();
    return true;
  }

 private:
  cudaStream_t stream() const {
    return static_cast<cudaStream_t>(device::current_stream(device()));
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index_));
    return value;
  }

  double timed_wait() {
    const Stopwatch clock;
    synchronize();
    return clock.us();
  }

  c10::DeviceIndex index_;
  Nvml nvml_;
  std::optional<DriverHooks> hooks_;
  double cycles_per_us_ = attribute(cudaDevAttrClockRate) / 1e3;
  /// Several times the cache, whose replacement is not strictly by age.
  size_t flush_bytes_ = size_t{4} * attribute(cudaDevAttrL2CacheSize);
  void* flush_buffer_ = nullptr;
  int64_t* lost_cycles_ = nullptr;  ///< In pinned memory.
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
};

}  // namespace

void Testbed::push_range([[maybe_unused]] const std::string& name) {
#if FLBENCH_NVIDIA_TOOLKIT
  nvtxRangePushA(name.c_str());
#endif
}

void Testbed::pop_range() {
#if FLBENCH_NVIDIA_TOOLKIT
  nvtxRangePop();
#endif
}

void Testbed::in_process_range([[maybe_unused]] const std::string& name,
                               const std::function<void()>& body) {
#if FLBENCH_NVIDIA_TOOLKIT
  const nvtxRangeId_t range = nvtxRangeStartA(name.c_str());
  const auto end = c10::make_scope_exit([range] { nvtxRangeEnd(range); });
#endif
  body();
}

std::unique_ptr<Testbed> make_gpu_testbed(c10::DeviceIndex index) {
  gpu_kernels();  // now, and not under the allocator's lock
  return std::make_unique<GpuTestbed>(index);
}

}  // namespace flbench::harness
