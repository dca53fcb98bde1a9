// SPDX-License-Identifier: Apache-2.0
// Products on the tensor cores without TMA: on Ampere and Ada, and for factors that are not
// aligned. A block takes 128 by 128 results, and each of its eight warps 32 by 64. Factors pass
// through four stages of shared memory as they lie, and ldmatrix transposes what needs it. Aligned
// runs of 16 bytes are copied asynchronously; the others an element at a time.
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/matmul/gpu/fragments.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"

namespace flbench::matmul {
namespace {

constexpr int SIDE = 128;
constexpr int HALF = SIDE / 2;
constexpr int DEPTH = 32;
constexpr int STAGES = 4;
constexpr int THREADS = 256;
constexpr int RUN = 8;

/// 64 lines of a factor by DEPTH. The padding spreads ldmatrix's rows over the banks.
template <class T, bool ALONG_K>
struct alignas(16) Panel {
  static constexpr int WIDTH = ALONG_K ? DEPTH : HALF;

  /// 16 lines by 16 of K, as four squares of 8: the upper lines, the lower, and both again for the
  /// later half of K.
  __device__ void read(int line, int k, uint32_t (&words)[4]) const {
    const int lane = threadIdx.x % 32;
    line += lane / 8 % 2 * 8;
    k += lane / 16 * 8;
    gpu::mma::read_squares<!ALONG_K>(
        ALONG_K ? &values[line + lane % 8][k] : &values[k + lane % 8][line], words);
  }

  T values[HALF * DEPTH / WIDTH][WIDTH + RUN];
};

/// A thread's run of each panel in turn. What lies past `line_end` or K becomes zero.
template <class T, bool ALONG_K>
class Feed {
 public:
  __device__ Feed(const Factor& factor, int batch, int first_line, int line_end) {
    const int line = first_line + (ALONG_K ? outer() : inner());
    source_ = factor.at<T>(batch, line, ALONG_K ? inner() : outer());
    lines_left_ = line_end - line;
    // A step moves it by a multiple of 16 bytes, so this holds for every panel.
    is_whole_ = stride(factor) == 1 && gpu::misalignment(source_) == 0 &&
                lines_left_ >= (ALONG_K ? 1 : RUN);
  }

  __device__ void load(Panel<T, ALONG_K>& panel, const Factor& factor, int k_left) {
    auto* target = reinterpret_cast<uint4*>(&panel.values[outer()][inner()]);
    if (is_whole_ && k_left >= DEPTH) {
      gpu::async_copy::start(target, source_);
    } else {
      k_left -= ALONG_K ? inner() : outer();
      const int count = min(k_left, lines_left_) <= 0 ? 0 : ALONG_K ? k_left : lines_left_;
      gpu::Pack<T, RUN>::gather([&](int e) {
        return e < count ? __ldg(source_ + e * stride(factor)) : T(0.0F);
      }).store_shared(target);
    }
    source_ += DEPTH * factor.k_stride;
  }

 private:
  static constexpr int RUNS = Panel<T, ALONG_K>::WIDTH / RUN;

  __device__ static int outer() { return threadIdx.x / RUNS; }
  __device__ static int inner() { return threadIdx.x % RUNS * RUN; }
  __device__ static int64_t stride(const Factor& factor) {
    return ALONG_K ? factor.k_stride : factor.line_stride;
  }

  const T* source_;
  int lines_left_;
  bool is_whole_;
};

template <class T, bool A_ALONG_K, bool B_ALONG_K>
struct Stage {
  Panel<T, A_ALONG_K> a[2];
  Panel<T, B_ALONG_K> b[2];
};

#if FLBENCH_GPU_MMA

/// A gated warp takes the same 32 columns of both panels of b, and any other takes one panel.
template <class T, class Stage>
__device__ void multiply_stage(const Stage& stage, int down, int across, bool is_gated,
                               float (&sums)[2][32]) {
#pragma unroll
  for (int k = 0; k < DEPTH; k += 16) {
    uint32_t a[2][4];
#pragma unroll
    for (int i = 0; i < 2; ++i) stage.a[down / 2].read(down % 2 * 32 + i * 16, k, a[i]);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      uint32_t b[4];
      stage.b[is_gated ? j / 2 : across].read((is_gated ? across : j / 2) * 32 + j % 2 * 16, k, b);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        gpu::mma::multiply<T>(&sums[i][8 * j], a[i], b[0], b[2]);
        gpu::mma::multiply<T>(&sums[i][8 * j + 4], a[i], b[1], b[3]);
      }
    }
  }
}

#endif

template <class T, bool A_ALONG_K, bool B_ALONG_K>
__global__ void __launch_bounds__(THREADS, 2) multiply_tile(const __grid_constant__ Product p) {
#if FLBENCH_GPU_MMA
  extern __shared__ uint4 memory[];
  auto* stages = reinterpret_cast<Stage<T, A_ALONG_K, B_ALONG_K>*>(memory);
  Tile tile;
  if (!TileWalk(p, SIDE, SIDE).find(p, blockIdx.x, tile)) return;
  const int steps = gpu::ceil_div(p.k, DEPTH);
  const bool is_gated = p.is_gated();
  const int n = p.n;
  const Factor& second = is_gated ? p.up : p.b;
  Feed<T, A_ALONG_K> a[] = {{p.a, tile.batch, tile.row, tile.row_end},
                            {p.a, tile.batch, tile.row + HALF, tile.row_end}};
  Feed<T, B_ALONG_K> b[] = {{p.b, tile.group, tile.column, n},
                            {second, tile.group, tile.column + (is_gated ? 0 : HALF), n}};
  const auto request = [&](int step) {
    if (step < steps) {
      auto& stage = stages[step % STAGES];
      const int k_left = static_cast<int>(p.k) - step * DEPTH;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        a[half].load(stage.a[half], p.a, k_left);
        b[half].load(stage.b[half], half == 1 ? second : p.b, k_left);
      }
    }
    gpu::async_copy::commit();
  };
  const int down = threadIdx.x / 64;
  const int across = threadIdx.x / 32 % 2;
  float sums[2][32] = {};
#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {
    gpu::async_copy::wait<STAGES - 2>();
    __syncthreads();
    request(step + STAGES - 1);
    if (step >= 0) multiply_stage<T>(stages[step % STAGES], down, across, is_gated, sums);
  }
  tile.column += across * (is_gated ? HALF / 2 : HALF);
  tile.row += down * 32;
#pragma unroll
  for (int i = 0; i < 2; ++i, tile.row += 16) {
    if (tile.row >= tile.row_end) break;
    finish<T, T>(p, tile, sums[i]);
    store_fragments<T>(p, tile, sums[i]);
  }
#endif
}

}  // namespace

KernelResult mma_tiles(const KernelCall& call, const Product& p) {
  const DType dtype = call.inputs[0].dtype;
  if ((dtype != DType::F16 && dtype != DType::BF16) || !gpu::mma::is_usable(call)) {
    return declined("needs Ampere or later, and 16-bit factors");
  }
  return with_flag(dtype == DType::F16, [&](auto is_half) {
    return with_flag(p.a.k_stride <= p.a.line_stride, [&](auto a) {
      return with_flag(p.b.k_stride <= p.b.line_stride, [&](auto b) {
        using T = std::conditional_t<decltype(is_half)::value, __half, __nv_bfloat16>;
        const auto kernel = multiply_tile<T, decltype(a)::value, decltype(b)::value>;
        const gpu::BlockShape shape{
            THREADS, STAGES * sizeof(Stage<T, decltype(a)::value, decltype(b)::value>)};
        if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) == 0)
          return declined("a block does not fit this card");
        return gpu::launch_shaped(call, "mma_128x128", kernel, TileWalk(p, SIDE, SIDE).count(p),
                                  shape, p);
      });
    });
  });
}

}  // namespace flbench::matmul
