// SPDX-License-Identifier: Apache-2.0
// GEMMs of small whole numbers, which every type holds and adds exactly.
#include <cuda_fp8.h>

#include <random>

#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

constexpr int M = 64;

/// out = 2 a b', for one k-tile. With `A_IN_REGISTERS`, the second GEMM is wgmma_rs.
template <class T, bool A_K_MAJOR, bool B_K_MAJOR, int N, bool A_IN_REGISTERS>
__global__ void __launch_bounds__(WARPGROUP)
    multiply_twice(const __grid_constant__ CUtensorMap a_map,
                   const __grid_constant__ CUtensorMap b_map, float* out) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(BOX_ALIGNMENT) char a[M * SWIZZLE_BYTES], b[N * SWIZZLE_BYTES];
  __shared__ Pipeline::Barriers barriers;
  Pipeline pipeline(&barriers, 1, 4, 1);
  if (threadIdx.x == 0) {
    Mbarrier& full = pipeline.producer_acquire(sizeof(a) + sizeof(b));
    tma_load(a, a_map, {0, 0, 0}, full);
    for (int box = 0; box < (B_K_MAJOR ? 1 : N / 64); ++box)
      tma_load(b + box * BOX64_BYTES, b_map, {box * 64, 0, 0}, full);
  }
  pipeline.consumer_wait();
  __syncwarp();
  float acc[N / 2];
#pragma unroll
  for (float& value : acc) value = 1000;  // which the first wgmma must overwrite
  wgmma_k_tile<T, A_K_MAJOR, B_K_MAJOR>(acc, a, b, false);
  wgmma_commit_and_wait<1>();
  if constexpr (A_IN_REGISTERS) {
    uint32_t a_fragments[K_STEPS][4];
    const int row = threadIdx.x / LANES * 16 + threadIdx.x % 16;
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step)
      mma::ldmatrix<false>(a + swizzled(row, 2 * step + threadIdx.x % LANES / 16),
                           a_fragments[step]);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < K_STEPS; ++step)
      wgmma_rs<T, B_K_MAJOR>(acc, a_fragments[step], smem_descriptor<B_K_MAJOR>(b, step), true);
  } else {
    wgmma_k_tile<T, A_K_MAJOR, B_K_MAJOR>(acc, a, b, true);
  }
  wgmma_commit_and_wait<1>();
  wgmma_wait(acc);
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    const int row = threadIdx.x / LANES * 16 + threadIdx.x % LANES / 4 + i / 2 % 2 * 8;
    out[row * N + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2] = acc[i];
  }
#endif
}

class Wgmma : public OnHopper {
 protected:
  template <class T, bool A_K_MAJOR, bool B_K_MAJOR, int N, bool A_IN_REGISTERS = false>
  void check() {
    SCOPED_TRACE(__PRETTY_FUNCTION__);
    constexpr int K = SWIZZLE_BYTES / sizeof(T);
    const std::vector<T> a = draw<T>(M * K);
    const std::vector<T> b = draw<T>(N * K);
    std::vector<float> wanted(M * N);
    for (int i = 0; i < M * N * K; ++i) {
      const int m = i / K / N, n = i / K % N, k = i % K;
      wanted[i / K] += 2 * float(a[A_K_MAJOR ? m * K + k : k * M + m]) *
                       float(b[B_K_MAJOR ? n * K + k : k * N + n]);
    }
    const OnCard<T> a_there(a), b_there(b);
    const OnCard<float> out(std::vector<float>(M * N, -0.5F));
    run(multiply_twice<T, A_K_MAJOR, B_K_MAJOR, N, A_IN_REGISTERS>, {WARPGROUP},
        A_K_MAJOR ? a_there.map(K, M, K, M) : a_there.map(M, K, M, K),
        B_K_MAJOR ? b_there.map(K, N, K, N) : b_there.map(N, K, N, K), out.data());
    EXPECT_EQ(out.read(), wanted);
  }

  template <class T>
  void check_every_width() {
    check<T, true, true, 8>();
    check<T, true, true, 16>();
    check<T, true, true, 32>();
    check<T, true, true, 64>();
    check<T, true, true, 128>();
    check<T, true, true, 256>();
  }

 private:
  template <class T>
  std::vector<T> draw(int count) {
    std::vector<T> values(count);
    for (T& value : values) value = T(static_cast<float>(random_() % 7) - 3);
    return values;
  }

  std::mt19937 random_;
};

TEST_F(Wgmma, MultipliesEveryTypeAtEveryWidth) {
  check_every_width<__half>();
  check_every_width<__nv_bfloat16>();
  check_every_width<__nv_fp8_e4m3>();
}

TEST_F(Wgmma, TakesOperandAFromRegisters) {
  check<__nv_bfloat16, true, true, 128, true>();
  check<__half, true, false, 64, true>();
}

TEST_F(Wgmma, ReadsTransposedOperands) {
  check<__nv_bfloat16, false, true, 16>();
  check<__nv_bfloat16, true, false, 64>();
  check<__nv_bfloat16, true, false, 256>();
  check<__half, false, false, 128>();
}

}  // namespace
}  // namespace flbench::gpu::hopper
