// SPDX-License-Identifier: Apache-2.0
// The caching allocator finds a block by its address, so a band can only follow a tensor. PyTorch
// has no way to wrap that allocator, but asks for it through the dynamic linker at each allocation.
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <mutex>
#include <utility>

#include "harness/testbed/allocation_watch.h"
#include "harness/testbed/gpu_kernels.h"
#include "harness/testbed/guarded_allocator.h"
#include "harness/testbed/import_table.h"

namespace flbench::harness {
namespace {

constexpr const char* GET_CUDA_DEVICE_ALLOCATOR = "_ZN2at4cuda22getCUDADeviceAllocatorEv";

/// Of the allocation that this thread is making.
thread_local size_t band_bytes = 0;

class PaddingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    band_bytes = bytes > 0 && AllocationWatch::is_on() ? GUARD_BYTES + bytes % 2 : 0;
    return caching_allocator().allocate(bytes + band_bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return caching_allocator().raw_deleter(); }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    caching_allocator().copy_data(target, source, bytes);
  }
};

c10::Allocator* allocator_for_now() {
  static auto* padding = new PaddingAllocator;  // tensors point to it for as long as they live
  return AllocationWatch::is_on() ? static_cast<c10::Allocator*>(padding) : &caching_allocator();
}

bool is_capturing(cudaStream_t stream) {
  auto capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capture);
  return capture != cudaStreamCaptureStatusNone;
}

/// The allocator's lock may be held, so errors are left for the next synchronization to report.
void read_band(void* target, const void* band, size_t bytes, cudaStream_t stream) {
  if (is_capturing(stream)) return;
  cudaMemcpyAsync(target, band, bytes, cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
}

void note_allocation(char* data, size_t bytes, cudaStream_t stream) {
  const size_t band = std::exchange(band_bytes, 0);
  if (!AllocationWatch::allocated(data, bytes - band) || is_capturing(stream)) return;
  gpu_kernels().fill(reinterpret_cast<uint16_t*>(data), bytes / sizeof(POISON), POISON, stream);
  cudaStreamSynchronize(stream);  // or it could land on top of what another stream writes
  if (band == 0) return;
  AllocationWatch::guard(
      data, {.bytes = bytes - band, .read = [stream](void* target, const void* from, size_t count) {
               read_band(target, from, count, stream);
             }});
}

}  // namespace

c10::cuda::CUDACachingAllocator::CUDAAllocator& caching_allocator() {
  return static_cast<c10::cuda::CUDACachingAllocator::CUDAAllocator&>(
      *c10::GetAllocator(c10::kCUDA));
}

void watch_gpu_allocator(c10::Device gpu) {
  static std::once_flag once;  // a tracker cannot be detached
  std::call_once(once, [&] {
    caching_allocator().attachAllocatorTraceTracker([](const auto& entry) {
      using Entry = std::remove_cvref_t<decltype(entry)>;
      auto* data = reinterpret_cast<char*>(entry.addr_);  // NOLINT(performance-no-int-to-ptr)
      if (entry.action_ == Entry::SEGMENT_ALLOC) AllocationWatch::raw_claimed(data);
      if (entry.action_ == Entry::FREE_REQUESTED) AllocationWatch::freed(data);
      if (entry.action_ == Entry::ALLOC)
        note_allocation(data, entry.size_, static_cast<cudaStream_t>(entry.stream_));
    });
    at::empty({1}, gpu);  // has the dynamic linker bind the call
    const Redirection redirection{GET_CUDA_DEVICE_ALLOCATOR,
                                  definition_of(GET_CUDA_DEVICE_ALLOCATOR),
                                  reinterpret_cast<void*>(allocator_for_now)};
    redirect_imports({&redirection, 1});
  });
}

}  // namespace flbench::harness
