// SPDX-License-Identifier: Apache-2.0
#include <ATen/Parallel.h>
#include <malloc.h>
#include <unistd.h>

#include "backends/platforms/machine.h"
#include "harness/testbed/guarded_allocator.h"
#include "harness/testbed/malloc_hooks.h"
#include "harness/testbed/testbed.h"

namespace flbench::harness {
namespace {

class CpuTestbed final : public Testbed {
 public:
  CpuTestbed() {
    // Left alone, glibc gives a large output back to Linux after each call, and then page faults
    // take most of the next call's time.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    watch_cpu_allocator(true);
  }

  ~CpuTestbed() override {
    watch_cpu_allocator(false);
    // glibc no longer adapts its thresholds, so they get the values at which it would have settled.
    mallopt(M_MMAP_MAX, 65536);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
    lines_ = std::vector<Line>();
    malloc_trim(0);
  }

  c10::Device device() const override { return c10::kCPU; }
  Json describe() const override { return {{"device", machine::cpu_name()}}; }
  int64_t available_bytes() const override { return machine::available_memory_bytes(); }
  int64_t total_bytes() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

  bool install_hooks() override {
    hooks_.install();
    return true;
  }

  void remove_hooks() override { hooks_.remove(); }

  void flush_cache() override {
    if (lines_.empty()) lines_.resize(2 * machine::last_level_cache_bytes() / sizeof(Line));
    at::parallel_for(0, std::ssize(lines_), 1, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        [[maybe_unused]] const char byte =
            *static_cast<const volatile char*>(&lines_[i].first_byte);
      }
    });
  }

  void start_clock() override { clock_ = {}; }
  Reading stop_clock(const std::function<void()>& then) override {
    const Reading reading{clock_.us()};
    then();
    return reading;
  }

 private:
  struct alignas(64) Line {
    char first_byte = 1;  // written, or every page would be the one page of zeros
  };

  MallocHooks hooks_;
  std::vector<Line> lines_;
  Stopwatch clock_;
};

}  // namespace

std::unique_ptr<Testbed> make_cpu_testbed() {
  return std::make_unique<CpuTestbed>();
}

}  // namespace flbench::harness
