// SPDX-License-Identifier: Apache-2.0
// The GPU's parts of grouped_mm's backward. ops_spec/matmul/grouped_gradients.cpp has their
// operands.
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/tma_operands.cuh"

namespace flbench::matmul {
namespace {

constexpr int ZEROING_THREADS = 256;

/// The persistent kernel, with ragged TMA to cut K at each expert's last token.
KernelResult weight_gradients(const KernelCall& call) {
  const Product p(call);
  if (const char* reason = index_overflow_reason(p)) return declined(reason);
  const std::optional<Layouts> layouts = Layouts::of(call, p);
  if (!layouts || layouts->a.is_k_major || layouts->b.is_k_major) return declined(NEEDS_HOPPER);
  return persistent_gemm(call, p, *layouts, {}, "wgmma_ragged_k",
                         call.inputs[Product::ENDS + 1].as<int32_t>());
}

/// There are usually no such rows, and then it ends at once.
__global__ void zero_rows_from(const int32_t* first, uint16_t* data, int64_t rows, int64_t width) {
  for (int64_t row = max(*first, 0) + int64_t{blockIdx.x}; row < rows; row += gridDim.x) {
    for (int64_t i = threadIdx.x; i < width; i += ZEROING_THREADS) data[row * width + i] = 0;
  }
}

KernelResult zero_rest(const KernelCall& call) {
  const TensorView& ends = call.inputs[0];
  const TensorView& out = call.outputs[0];
  return gpu::launch(call, "zero_rest", zero_rows_from, 4 * call.device->processors,
                     ZEROING_THREADS, ends.as<int32_t>() + ends.sizes[0] - 1, out.as<uint16_t>(),
                     out.sizes[0], out.sizes[1] * (out.dtype == DType::F32 ? 2 : 1));
}

FLBENCH_KERNEL("grouped_mm_backward:weights", FLBENCH_GPU_PLATFORM, "optimized", weight_gradients);
FLBENCH_KERNEL("grouped_mm_backward:zero_rest", FLBENCH_GPU_PLATFORM, "optimized", zero_rest);

}  // namespace
}  // namespace flbench::matmul
