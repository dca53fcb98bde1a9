// SPDX-License-Identifier: Apache-2.0
// solve_tril on a GPU, bound by memory bandwidth. Against the baseline: only the lower triangle is
// read, once, into shared memory; and a thread keeps its column of the inverse in registers, so
// each broadcast read of A feeds four multiply-adds. All arithmetic is fp32 substitution, which is
// stable.
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_spec/linear_attention/packing_check.cuh"

namespace flbench::linear_attention {
namespace {

constexpr int THREADS = 64;
using Any = AnyFloat<__half, __nv_bfloat16>;

/// The rows of a lower triangle lie end to end, each padded to whole fours.
__host__ __device__ constexpr int row_start(int row) {
  return (row / 4 + 1) * (row / 4 * 2 + row % 4);
}

/// Rows FIRST and on of one column, which has zeros above them.
template <int SIZE, int FIRST, class Store>
__device__ void substitute(const float4* lower, int own, Store store) {
  float column[SIZE];
#pragma unroll
  for (int i = 0; i < SIZE; ++i) {
    float sums[2] = {i == own ? 1.0F : 0.0F, 0};
#pragma unroll
    for (int j = FIRST; j < SIZE; j += 4) {
      if (j >= i) continue;
      const float4 four = lower[row_start(i) + j / 4];
      sums[0] -= four.x * column[j];
      if (j + 1 < i) sums[1] -= four.y * column[j + 1];
      if (j + 2 < i) sums[0] -= four.z * column[j + 2];
      if (j + 3 < i) sums[1] -= four.w * column[j + 3];
    }
    column[i] = sums[0] + sums[1];
    store(i, column[i]);
  }
}

/// A block has THREADS / SIZE chunks. The inverse is f32.
template <int SIZE>
__global__ void __launch_bounds__(THREADS)
    invert(const void* a, DType dtype, float* inverse, const Packing packing, int64_t heads) {
  __shared__ float4 triangles[THREADS / SIZE][row_start(SIZE)];
  float4* lower = triangles[threadIdx.x / SIZE];
  const int own = threadIdx.x % SIZE;
  const int64_t index = (int64_t{blockIdx.x} * THREADS + threadIdx.x) / SIZE;
  const Span rows =
      index / heads < packing.slots(SIZE) ? packing.chunk_in(index / heads, SIZE) : Span{0, 0};
  const int64_t pitch = heads * SIZE;
  const int64_t first = rows.first * pitch + index % heads * SIZE;
  const int four = own % (SIZE / 4);
#pragma unroll 4
  for (int i = own / (SIZE / 4); i < rows.count; i += 4) {
    if (4 * four >= i) continue;
    const int64_t at = first + i * pitch + 4 * four;
    float4* target = lower + row_start(i) + four;
    if (dtype == DType::F32) {
      gpu::async_copy::start(target, static_cast<const float*>(a) + at);
    } else {
      *target = {Any::read(a, dtype, at), Any::read(a, dtype, at + 1), Any::read(a, dtype, at + 2),
                 Any::read(a, dtype, at + 3)};
    }
  }
  gpu::async_copy::commit();
  gpu::async_copy::wait<0>();
  __syncthreads();
  float* element = inverse + first + own;
  const auto store = [&](int i, float value) {
    if (i < rows.count) *element = value;
    element += pitch;
  };
  if constexpr (SIZE > 32) {
    if (own >= 32) return substitute<SIZE, 32>(lower, own, store);
  }
  substitute<SIZE, 0>(lower, own, store);
}

__global__ void narrow(const float* wide, void* inverse, DType dtype, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) Any::write(inverse, dtype, i, wide[i]);
}

KernelResult solve_tril(const KernelCall& call) {
  constexpr const char* NAME = "columns_in_registers";
  const TensorView& a = call.inputs[0];
  const TensorView& out = call.outputs[0];
  const Packing packing = packing_of(a, call.inputs[1]);
  const auto size = static_cast<int>(a.sizes[3]);
  auto* wide = static_cast<float*>(
      out.dtype == DType::F32 ? out.data : call.workspace(out.numel() * sizeof(float)));
  const auto kernel = size == 16 ? invert<16> : size == 32 ? invert<32> : invert<64>;
  KernelResult result = gpu::launch(call, NAME, kernel,
                                    gpu::ceil_div(packing.slots(size) * a.sizes[2] * size, THREADS),
                                    THREADS, a.data, a.dtype, wide, packing, a.sizes[2]);
  if (wide != out.data && result.code == KernelResult::Ran)
    result = gpu::launch(call, NAME, narrow, gpu::ceil_div(out.numel(), 256), 256, wide, out.data,
                         out.dtype, out.numel());
  return closed(call, packing, 1, result);
}

FLBENCH_KERNEL("solve_tril", FLBENCH_GPU_PLATFORM, "optimized", solve_tril);

}  // namespace
}  // namespace flbench::linear_attention
