// SPDX-License-Identifier: Apache-2.0
// solve_tril on a GPU, by blocked forward substitution in fp32. The bound is memory bandwidth. Only
// the lower triangle is read, once, into shared memory. A thread keeps its column of an inverse in
// registers, so each broadcast read of A feeds four FMAs. A chunk of 64 is two diagonal blocks of
// 32, and two GEMMs for the block below them.
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_spec/linear_attention/packing_check.cuh"

namespace flbench::linear_attention {
namespace {

constexpr int THREADS = 32;
using Any = AnyFloat<__half, __nv_bfloat16>;

/// A shared-memory tile, padded so that its rows start in different banks.
template <int SIDE>
struct alignas(16) Block {
  static constexpr int FOURS = SIDE / 4;

  __device__ float4& four(int row, int n) { return reinterpret_cast<float4*>(x[row])[n]; }

  /// Calls `visit(row, n)` for each float4 that belongs to this one of SIDE threads.
  template <class Visit>
  __device__ static void each_four(Visit visit) {
#pragma unroll
    for (int i = 0; i < SIDE; i += 4) visit(i + threadIdx.x % SIDE / FOURS, threadIdx.x % FOURS);
  }

  /// Replaces I + L with its inverse, by forward substitution. All of the block's threads call it.
  __device__ void invert() {
    const int own = threadIdx.x % SIDE;
    float column[SIDE];
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      float acc[2] = {i == own ? 1.0F : 0.0F, 0};
#pragma unroll
      for (int j = 0; j < SIDE; j += 4) {
        if (j >= i) continue;
        const float4 lower = four(i, j / 4);
        acc[0] -= lower.x * column[j];
        if (j + 1 < i) acc[1] -= lower.y * column[j + 1];
        if (j + 2 < i) acc[0] -= lower.z * column[j + 2];
        if (j + 3 < i) acc[1] -= lower.w * column[j + 3];
      }
      column[i] = acc[0] + acc[1];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < SIDE; ++i) x[i][own] = column[i];
    __syncthreads();
  }

  /// Becomes `sign a b`, either of which may be itself. A thread has the fours of each_four().
  template <bool A_IS_LOWER>
  __device__ void multiply(float sign, Block& a, Block& b) {
    float4 acc[FOURS] = {};
#pragma unroll 1
    for (int k = 0; k < FOURS; ++k) {
      float4 right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) right[j] = b.four(4 * k + j, threadIdx.x % FOURS);
#pragma unroll
      for (int i = FOURS - 1; i >= 0; --i) {
        if (A_IS_LOWER && i % 2 == 1 && i < k) break;
        const float4 left = a.four(4 * i + threadIdx.x / FOURS, k);
        const float a_values[] = {left.x, left.y, left.z, left.w};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float f = sign * a_values[j];
          acc[i].x += f * right[j].x, acc[i].y += f * right[j].y;
          acc[i].z += f * right[j].z, acc[i].w += f * right[j].w;
        }
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < FOURS; ++i) four(4 * i + threadIdx.x / FOURS, threadIdx.x % FOURS) = acc[i];
    __syncthreads();
  }

  float x[SIDE][SIDE + 4];
};

/// The threads have one chunk, or two of 16. The inverse is f32.
template <int SIZE>
__global__ void __launch_bounds__(THREADS)
    invert(const void* a, DType dtype, float* inverse, const Packing packing, int64_t heads) {
  constexpr int SIDE = SIZE < THREADS ? SIZE : THREADS;
  constexpr int BLOCKS = SIZE > SIDE ? 3 : 1;  // upper left, lower left, lower right
  __shared__ Block<SIDE> all_blocks[THREADS / SIDE][BLOCKS];
  Block<SIDE>* blocks = all_blocks[threadIdx.x / SIDE];
  const int64_t index = (int64_t{blockIdx.x} * THREADS + threadIdx.x) / SIDE;
  const Span rows =
      index / heads < packing.slots(SIZE) ? packing.chunk_in(index / heads, SIZE) : Span{0, 0};
  const int64_t pitch = heads * SIZE;
  const int64_t first = rows.first * pitch + index % heads * SIZE;
#pragma unroll 1
  for (int b = 0; b < BLOCKS; ++b) {
    Block<SIDE>::each_four([&](int own_row, int n) {
      const int row = own_row + (b + 1) / 2 * SIDE;
      const int column = 4 * n + b / 2 * SIDE;
      const bool is_given = row < rows.count && column < row;
      const int64_t at = first + row * pitch + column;
      float4& target = blocks[b].four(own_row, n);
      if (dtype == DType::F32) {
        gpu::async_copy::start_if(is_given, &target, static_cast<const float*>(a) + at);
      } else {
        const auto one = [&](int j) { return is_given ? Any::read(a, dtype, at + j) : 0; };
        target = {one(0), one(1), one(2), one(3)};
      }
    });
  }
  gpu::async_copy::commit();
  gpu::async_copy::wait<0>();
  __syncthreads();
#pragma unroll 1
  for (int b = 0; b < BLOCKS; b += 2) blocks[b].invert();
  if constexpr (SIZE > SIDE) {
    blocks[1].template multiply<false>(1, blocks[1], blocks[0]);
    blocks[1].template multiply<true>(-1, blocks[2], blocks[1]);
  }
#pragma unroll
  for (int top = 0; top < SIZE; top += SIDE) {
    Block<SIDE>::each_four([&](int row, int n) {
      if (top + row >= rows.count) return;
      auto* target = reinterpret_cast<float4*>(inverse + first + (top + row) * pitch) + n;
      *target = blocks[top / SIDE].four(row, n);
      if constexpr (SIZE > SIDE) target[SIDE / 4] = top > 0 ? blocks[2].four(row, n) : float4{};
    });
  }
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
  KernelResult result = gpu::launch(
      call, NAME, kernel, gpu::ceil_div(packing.slots(size) * a.sizes[2], size == 16 ? 2 : 1),
      THREADS, a.data, a.dtype, wide, packing, a.sizes[2]);
  if (wide != out.data && result.code == KernelResult::Ran)
    result = gpu::launch(call, NAME, narrow, gpu::ceil_div(out.numel(), 256), 256, wide, out.data,
                         out.dtype, out.numel());
  return closed(call, packing, 1, result);
}

FLBENCH_KERNEL("solve_tril", FLBENCH_GPU_PLATFORM, "optimized", solve_tril);

}  // namespace
}  // namespace flbench::linear_attention
