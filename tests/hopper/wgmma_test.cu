// SPDX-License-Identifier: Apache-2.0
// Products of small whole numbers, which every type holds and adds exactly.
#include <cuda_fp8.h>

#include <random>

#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

constexpr int M = 64;

/// out = 2 a b', for one line of K. If `HOLDS_A`, the second product takes a from registers.
template <class T, bool A_ALONG_K, bool B_ALONG_K, int N, bool HOLDS_A>
__global__ void __launch_bounds__(WARPGROUP)
    multiply_twice(const __grid_constant__ CUtensorMap a_map,
                   const __grid_constant__ CUtensorMap b_map, float* out) {
#if FLBENCH_GPU_WGMMA
  __shared__ __align__(BOX_ALIGNMENT) char a[M * LINE_BYTES], b[N * LINE_BYTES];
  __shared__ Ring::Barriers barriers;
  Ring ring(&barriers, 1, 4, 1);
  if (threadIdx.x == 0) {
    Barrier& full = ring.claim(sizeof(a) + sizeof(b));
    load_box(a, a_map, {0, 0, 0}, full);
    for (int square = 0; square < (B_ALONG_K ? 1 : N / 64); ++square)
      load_box(b + square * SQUARE_BYTES, b_map, {square * 64, 0, 0}, full);
  }
  ring.wait_until_full();
  __syncwarp();
  float sums[N / 2];
#pragma unroll
  for (float& sum : sums) sum = 1000;  // which the first product must not add to
  multiply_line<T, A_ALONG_K, B_ALONG_K>(sums, a, b, false);
  end_products<1>();
  if constexpr (HOLDS_A) {
    uint32_t held[STEPS_IN_LINE][4];
    const int row = threadIdx.x / LANES * 16 + threadIdx.x % 16;
#pragma unroll
    for (int step = 0; step < STEPS_IN_LINE; ++step)
      mma::read_squares<false>(a + swizzled(row, 2 * step + threadIdx.x % LANES / 16), held[step]);
    begin_products();
#pragma unroll
    for (int step = 0; step < STEPS_IN_LINE; ++step)
      multiply_held<T, B_ALONG_K>(sums, held[step], operand<B_ALONG_K>(b, step), true);
  } else {
    multiply_line<T, A_ALONG_K, B_ALONG_K>(sums, a, b, true);
  }
  end_products<1>();
  collect(sums);
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    const int row = threadIdx.x / LANES * 16 + threadIdx.x % LANES / 4 + i / 2 % 2 * 8;
    out[row * N + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2] = sums[i];
  }
#endif
}

class Wgmma : public OnHopper {
 protected:
  template <class T, bool A_ALONG_K, bool B_ALONG_K, int N, bool HOLDS_A = false>
  void check() {
    SCOPED_TRACE(__PRETTY_FUNCTION__);
    constexpr int K = LINE_BYTES / sizeof(T);
    const std::vector<T> a = draw<T>(M * K);
    const std::vector<T> b = draw<T>(N * K);
    std::vector<float> wanted(M * N);
    for (int i = 0; i < M * N * K; ++i) {
      const int m = i / K / N, n = i / K % N, k = i % K;
      wanted[i / K] += 2 * float(a[A_ALONG_K ? m * K + k : k * M + m]) *
                       float(b[B_ALONG_K ? n * K + k : k * N + n]);
    }
    const OnCard<T> a_there(a), b_there(b);
    const OnCard<float> out(std::vector<float>(M * N, -0.5F));
    run(multiply_twice<T, A_ALONG_K, B_ALONG_K, N, HOLDS_A>, {WARPGROUP},
        A_ALONG_K ? a_there.map(K, M, K, M) : a_there.map(M, K, M, K),
        B_ALONG_K ? b_there.map(K, N, K, N) : b_there.map(N, K, N, K), out.data());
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

TEST_F(Wgmma, TakesItsLeftFactorFromRegisters) {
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
