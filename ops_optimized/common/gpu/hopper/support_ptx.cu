// SPDX-License-Identifier: Apache-2.0
#include <cudaTypedefs.h>

#include <stdexcept>
#include <string>

#include "ops_optimized/common/gpu/hopper/ragged_tma.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::gpu::hopper {
namespace {

/// Its launch bound tells the host which of its builds the card would run.
__global__ void __launch_bounds__(FLBENCH_GPU_WGMMA ? WARPGROUP : LANES) probe() {}

/// Looked up at run time and not linked, so that the library loads on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 encoder() {
  static void* const function = [] {
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
    return found;
  }();
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

/// A dimension beyond a layout's own.
struct Outer {
  int64_t count = 1, stride = 0;
};

CUtensorMap encoded(const Layout& layout, int box_rows, int rank, Outer fourth = {},
                    Outer fifth = {}) {
  const auto bytes = [&](int64_t stride, int64_t count) -> cuuint64_t {
    return count == 1 ? 16 : stride * layout.element_bytes;
  };
  const cuuint64_t sizes[] = {cuuint64_t(layout.width), cuuint64_t(layout.rows),
                              cuuint64_t(layout.planes), cuuint64_t(fourth.count),
                              cuuint64_t(fifth.count)};
  const cuuint64_t strides[] = {
      bytes(layout.row_stride, layout.rows), bytes(layout.plane_stride, layout.planes),
      bytes(fourth.stride, fourth.count), bytes(fifth.stride, fifth.count)};
  const cuuint32_t box[] = {cuuint32_t(SWIZZLE_BYTES / layout.element_bytes), cuuint32_t(box_rows),
                            1, 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  const CUtensorMapDataType type = layout.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : layout.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                               : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  CUtensorMap map{};
  const auto encode = [&] {
    return encoder()(&map, type, rank, const_cast<void*>(layout.data), sizes, strides, box, steps,
                     CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = encode();
  // A thread that has made no call into the runtime, such as autograd's, has no context yet.
  if (int device = 0;
      status == CUDA_ERROR_INVALID_CONTEXT && cudaGetDevice(&device) == cudaSuccess) {
    cudaSetDevice(device);
    status = encode();
  }
  if (status == CUDA_SUCCESS) return map;
  throw std::runtime_error("the driver refused a tensor map, with error " + std::to_string(status));
}

}  // namespace

bool is_usable(const KernelCall& call) {
  return (call.device->capabilities & HAS_TMA_SUPPORT) != 0 && has_clusters(call) &&
         max_threads_per_block(reinterpret_cast<const void*>(probe)) == WARPGROUP &&
         encoder() != nullptr;
}

bool Layout::suits_tma() const {
  const auto is_stride = [&](int64_t stride, int64_t count) {
    const int64_t bytes = stride * element_bytes;
    return count == 1 || (bytes > 0 && bytes % 16 == 0 && bytes < int64_t{1} << 40);
  };
  return reinterpret_cast<uintptr_t>(data) % 16 == 0 && width > 0 && is_stride(row_stride, rows) &&
         is_stride(plane_stride, planes);
}

CUtensorMap tensor_map(const Layout& layout, int box_rows) {
  return encoded(layout, box_rows, 3);
}

CUtensorMap batched_tensor_map(const Layout& layout, int64_t batches, int64_t batch_stride,
                               int box_rows) {
  return encoded(layout, box_rows, 5, {batches, batch_stride});
}

CUtensorMap ragged_tensor_map(const Layout& layout, int box_rows) {
  Layout tall = layout;
  tall.rows = Span::ROWS;
  tall.row_stride = layout.rows == 1 ? 16 : layout.row_stride;
  return encoded(tall, box_rows, 5, {layout.rows + 1, tall.row_stride},
                 {Span::ROWS + 1, Span::ROW_BYTES_LIMIT / layout.element_bytes - tall.row_stride});
}

}  // namespace flbench::gpu::hopper
