// SPDX-License-Identifier: Apache-2.0
// at::cuda::CUDAGraph is not used. After a failed capture it leaves the allocator routing to its
// pool, and the generator in capture mode. Here the generator is never touched, so a call that
// draws random numbers raises an error, and is not captured.
#include "harness/testbed/graph_recorder.h"

#if FLBENCH_NVIDIA_TOOLKIT
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>

#include <map>

#include "backends/device/backing_device.h"
#include "harness/testbed/guarded_allocator.h"
#endif

namespace flbench::harness {
#if FLBENCH_NVIDIA_TOOLKIT
namespace {

void require_success(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

/// It is a blocking stream, unlike PyTorch's. A launch on the legacy default stream then fails the
/// capture, where it would otherwise run at once and be missing from the graph. It is never
/// destroyed, since PyTorch keeps memory and cuBLAS workspaces by stream.
cudaStream_t capture_stream(c10::DeviceIndex gpu) {
  static std::map<c10::DeviceIndex, cudaStream_t> streams;
  cudaStream_t& stream = streams[gpu];
  if (stream == nullptr) require_success(cudaStreamCreate(&stream));
  return stream;
}

bool is_in_capture(void* stream) {
  auto status = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status) == cudaSuccess)
    return status != cudaStreamCaptureStatusNone;
  cudaGetLastError();
  return false;
}

/// In the harness's CUDA runtime, and in the shared one of PyTorch and its extensions.
void clear_last_errors() {
  cudaGetLastError();
  if (void* shared = dlsym(RTLD_DEFAULT, "cudaGetLastError"))
    reinterpret_cast<cudaError_t (*)()>(shared)();
}

/// PyTorch counts its own pools from 1.
c10::MempoolId_t unused_pool_id() {
  static c10::CaptureId_t last = c10::CaptureId_t{1} << 48;
  return {0, ++last};
}

/// The private pool of PyTorch's allocators from which captures allocate. They all share it, since
/// each graph has finished before the next is captured.
template <class HostAllocator = at::HostAllocator>
class CapturePool {
 public:
  explicit CapturePool(c10::Device gpu) : gpu_(gpu) {
    caching_allocator().emptyCache();  // which it cannot do during a capture, to make room
    open();                            // for the reference that keeps the pool between captures
    stop_routing();
  }
  CapturePool(const CapturePool&) = delete;
  CapturePool& operator=(const CapturePool&) = delete;

  ~CapturePool() { release(); }

  void open() {
    caching_allocator().beginAllocateToPool(gpu_.index(), id_, is_in_capture);
    if constexpr (HAS_HOST_POOLS) {
      host_->begin_allocate_to_pool(id_, [gpu = gpu_](c10::Stream /*current*/) {
        return is_in_capture(device::current_stream(gpu));
      });
    }
  }

  void close() {
    stop_routing();
    release();
  }

 private:
  /// Pinned memory has them from PyTorch 2.11.
  static constexpr bool HAS_HOST_POOLS =
      requires(HostAllocator& host) { host.release_pool(c10::MempoolId_t()); };

  void stop_routing() {
    caching_allocator().endAllocateToPool(gpu_.index(), id_);
    if constexpr (HAS_HOST_POOLS) host_->end_allocate_to_pool(id_);
  }

  void release() {
    caching_allocator().releasePool(gpu_.index(), id_);
    if constexpr (HAS_HOST_POOLS) host_->release_pool(id_);
  }

  c10::Device gpu_;
  c10::MempoolId_t id_ = unused_pool_id();
  HostAllocator* host_ = at::getHostAllocator(c10::kCUDA);
};

class CudaGraphRecorder final : public GraphRecorder {
 public:
  explicit CudaGraphRecorder(c10::Device gpu)
      : gpu_(gpu), stream_(capture_stream(gpu.index())), pool_(gpu) {}

  ~CudaGraphRecorder() override { drop_graph(); }

  /// PyTorch's ID for a stream that it has not made is that stream's handle.
  c10::Stream stream() const override {
    return c10::Stream(c10::Stream::UNSAFE, gpu_, reinterpret_cast<c10::StreamId>(stream_));
  }

  void capture(const std::function<void()>& call) override {
    TORCH_CHECK(device::current_stream(gpu_) == stream_, "the capture stream is not current");
    drop_graph();
    const auto clear = c10::make_scope_exit([] { clear_last_errors(); });
    cudaError_t error = cudaSuccess;
    {
      pool_.open();
      const auto close = c10::make_scope_exit([&] { pool_.close(); });
      // This mode refuses cudaMalloc and cudaFree, whose memory would be gone by the replay.
      require_success(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
      const auto end =
          c10::make_scope_exit([&] { error = cudaStreamEndCapture(stream_, &graph_); });
      call();
    }
    size_t nodes = 0;
    if (error == cudaSuccess) error = cudaGraphGetNodes(graph_, nullptr, &nodes);
    if (error != cudaSuccess) throw Untimeable(cudaGetErrorString(error));
    if (nodes == 0) throw Untimeable("it launches nothing on the current stream");
  }

  void load() override {
    cudaError_t error = cudaGraphInstantiateWithFlags(&executable_, graph_, 0);
    if (error == cudaSuccess) error = cudaGraphUpload(executable_, stream_);
    if (error == cudaSuccess) return;
    clear_last_errors();
    throw Untimeable(cudaGetErrorString(error));
  }

  void replay() override { require_success(cudaGraphLaunch(executable_, stream_)); }

 private:
  void drop_graph() {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
    executable_ = nullptr;
    graph_ = nullptr;
  }

  c10::Device gpu_;
  cudaStream_t stream_;
  CapturePool<> pool_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace
#endif

std::unique_ptr<GraphRecorder> make_cuda_graph_recorder([[maybe_unused]] c10::Device gpu) {
#if FLBENCH_NVIDIA_TOOLKIT
  return std::make_unique<CudaGraphRecorder>(gpu);
#else
  return nullptr;
#endif
}

}  // namespace flbench::harness
