// SPDX-License-Identifier: Apache-2.0
// Multistage tensor-core GEMM by mma.sync, for Ampere and Ada, and for operands that TMA cannot
// read. The bound is the tensor cores. A block computes a 128 by 128 tile, and each of its two
// warpgroups 64 of the columns. Operands pass through a three-stage cp.async pipeline in their own
// layout, and ldmatrix transposes the MN-major ones.
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/tile_mma.cuh"
#include "ops_optimized/matmul/gpu/epilogue.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"

namespace flbench::matmul {
namespace {

constexpr int TILE = 128;
constexpr int STAGES = 3;
constexpr int STAGE_BYTES = 2 * TILE * gpu::hopper::SWIZZLE_BYTES;
constexpr int THREADS = 256;

/// Fills a tile in four parts. In a gated GEMM they alternate between b and up, which gives each
/// warpgroup the same columns of both.
template <class T, bool K_MAJOR>
class OperandLoader {
 public:
  __device__ OperandLoader(const Factor& operand, const Factor* up, int batch, int first, int end)
      : parts_{part(0, operand, up, batch, first, end), part(1, operand, up, batch, first, end),
               part(2, operand, up, batch, first, end), part(3, operand, up, batch, first, end)} {}

  __device__ void load(tile::SharedTile<T, K_MAJOR> target, const Factor& operand, const Factor* up,
                       int k_left) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Factor& from = up != nullptr && i % 2 == 1 ? *up : operand;
      parts_[i].load(target, i * Part::LINES, {from.line_stride, from.k_stride}, k_left);
    }
  }

 private:
  using Part = tile::AsyncLoader<T, K_MAJOR>;
  static_assert(4 * Part::LINES == TILE && Part::THREADS == THREADS);

  __device__ static Part part(int i, const Factor& operand, const Factor* up, int batch, int first,
                              int end) {
    const Factor& from = up != nullptr && i % 2 == 1 ? *up : operand;
    const int line = first + (up != nullptr ? i / 2 : i) * Part::LINES;
    return {from.at<T>(batch, line, 0), {from.line_stride, from.k_stride}, end - line};
  }

  Part parts_[4];
};

template <class T, bool A_K_MAJOR, bool B_K_MAJOR>
__global__ void __launch_bounds__(THREADS, 2) gemm_kernel(const __grid_constant__ Product p) {
#if FLBENCH_GPU_MMA
  constexpr int WIDTH = TILE / 2;
  constexpr int SLABS = TILE / tile::WARPGROUP_ROWS;
  Tile at;
  if (!TileScheduler(p, TILE, TILE).find(p, blockIdx.x, at)) return;
  const auto a_tile = [](int step) {
    char* stages = reinterpret_cast<char*>(gpu::dynamic_memory());
    return tile::SharedTile<T, A_K_MAJOR>{stages + step % STAGES * STAGE_BYTES};
  };
  const auto b_tile = [&](int step) {
    return tile::SharedTile<T, B_K_MAJOR>{a_tile(step).from(TILE).data};
  };
  const Factor* up = p.is_gated() ? &p.up : nullptr;
  OperandLoader<T, A_K_MAJOR> a(p.a, nullptr, at.batch, at.row, at.row_end);
  OperandLoader<T, B_K_MAJOR> b(p.b, up, at.group, at.column, p.n);
  const int steps = gpu::ceil_div(p.k, tile::TILE_K<T>);
  const int warpgroup = threadIdx.x / gpu::hopper::WARPGROUP;
  tile::Accumulator<WIDTH> acc[SLABS] = {};
#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {
    gpu::async_copy::wait<STAGES - 2>();
    __syncthreads();
    if (const int ahead = step + STAGES - 1; ahead < steps) {
      const int k_left = static_cast<int>(p.k) - ahead * tile::TILE_K<T>;
      a.load(a_tile(ahead), p.a, nullptr, k_left);
      b.load(b_tile(ahead), p.b, up, k_left);
    }
    gpu::async_copy::commit();
    if (step >= 0)
      tile::MmaSync::multiply<WIDTH>(acc, a_tile(step), b_tile(step).from(warpgroup * WIDTH), true);
  }
  const int width = p.is_gated() ? WIDTH / 2 : WIDTH;
  at.column += warpgroup * width;
  at.row += threadIdx.x / 32 % 4 * tile::WARP_ROWS;
#pragma unroll
  for (int s = 0; s < SLABS; ++s, at.row += tile::WARPGROUP_ROWS) {
    const Epilogue<T, WIDTH> epilogue(p, at, width);
    if (epilogue.is_empty()) break;
    epilogue.multiply_by_alpha(acc[s]);
    if (p.addend != nullptr) epilogue.add_addend(acc[s]);
    epilogue.store_saved(acc[s]);
    epilogue.activate(acc[s], p.activation);
    epilogue.store(acc[s], p.out);
  }
#endif
}

}  // namespace

KernelResult mma_gemm(const KernelCall& call, const Product& p) {
  const DType dtype = call.inputs[0].dtype;
  if ((dtype != DType::F16 && dtype != DType::BF16) || !gpu::mma::is_usable(call)) {
    return declined("needs Ampere or later, and 16-bit operands");
  }
  const auto kernel = with_flag(dtype == DType::F16, [&](auto is_half) {
    return with_flag(p.a.k_stride <= p.a.line_stride, [&](auto a) {
      return with_flag(p.b.k_stride <= p.b.line_stride, [&](auto b) {
        using T = std::conditional_t<decltype(is_half)::value, __half, __nv_bfloat16>;
        return &gemm_kernel<T, decltype(a)::value, decltype(b)::value>;
      });
    });
  });
  const gpu::BlockShape shape{THREADS, STAGES * STAGE_BYTES};
  if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) == 0)
    return declined("a block does not fit this card");
  return gpu::launch_shaped(call, "mma_128x128", kernel, TileScheduler(p, TILE, TILE).count(p),
                            shape, p);
}

}  // namespace flbench::matmul
