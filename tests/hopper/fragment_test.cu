// SPDX-License-Identifier: Apache-2.0
// The tile layer's fragments, on GEMMs of small whole numbers, which every type holds exactly.
#include "ops_optimized/common/gpu/tile/fragment/simt_mma.cuh"
#include "ops_optimized/common/gpu/tile/fragment/warp_gemm.cuh"
#include "ops_optimized/common/gpu/tile/fragment/warpgroup_gemm.cuh"
#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

using tile::Acc;
using tile::SIDE;

constexpr int ROWS = tile::WARPGROUP_ROWS, FRAGMENTS = 2, CHANNELS = FRAGMENTS * SIDE;

__host__ __device__ float first_state(int row, int channel) {
  return static_cast<float>((row * 5 + channel * 3) % 7 - 3);
}

__host__ __device__ float in_tile(int channel, int step) {
  return static_cast<float>((channel * channel + step * 7 + channel / 5) % 3 - 1);
}

/// state += (state * tile) * tile'
template <class Gemm>
__global__ void __launch_bounds__(WARPGROUP) read_then_write([[maybe_unused]] float* out) {
#if FLBENCH_GPU_WGMMA
  using Mma = typename Gemm::WarpMma;
  using Fragment = tile::Fragment<Mma>;
  __shared__ __align__(128) typename Mma::Element operand[CHANNELS * SIDE];
  const int channel = threadIdx.x / 2, half = threadIdx.x % 2;
  if (channel < CHANNELS) {
    tile::put_half_row<Mma>(operand, channel, half,
                            [&](int n) { return in_tile(channel, 8 * half + n); });
  }
  Gemm::fence_copies();
  __syncthreads();
  const auto row = [](int i) { return static_cast<int>(threadIdx.x) / LANES * SIDE + Acc::row(i); };
  Acc state[FRAGMENTS], result = {};
  Fragment rounded[FRAGMENTS];
  for (int s = 0; s < FRAGMENTS; ++s) {
    for (int i = 0; i < Acc::COUNT; ++i)
      state[s].values[i] = first_state(row(i), s * SIDE + Acc::column(i));
    rounded[s] = Fragment::of(state[s]);
  }
  Gemm::template read<false>(result, rounded, operand);
  Gemm::wait(result);
  Fragment parts[] = {Fragment::of(result)};
  Gemm::template write<false>(state, parts, operand);
  Gemm::wait(state);
  for (int s = 0; s < FRAGMENTS; ++s) {
    for (int i = 0; i < Acc::COUNT; ++i)
      out[row(i) * CHANNELS + s * SIDE + Acc::column(i)] = state[s].values[i];
  }
#endif
}

class Fragments : public OnHopper {
 protected:
  template <class Gemm>
  void check() {
    std::vector<float> wanted;
    for (int row = 0; row < ROWS; ++row) {
      float result[SIDE] = {};
      for (int i = 0; i < CHANNELS * SIDE; ++i)
        result[i % SIDE] += first_state(row, i / SIDE) * in_tile(i / SIDE, i % SIDE);
      for (int channel = 0; channel < CHANNELS; ++channel) {
        wanted.push_back(first_state(row, channel));
        for (int step = 0; step < SIDE; ++step)
          wanted.back() += result[step] * in_tile(channel, step);
      }
    }
    const OnCard<float> out(std::vector<float>(wanted.size()));
    run(read_then_write<Gemm>, {WARPGROUP}, out.data());
    EXPECT_EQ(out.read(), wanted);
  }
};

TEST_F(Fragments, MultiplyByWgmma) {
  check<tile::WarpgroupGemm<__half>>();
}

TEST_F(Fragments, MultiplyByMmaSync) {
  check<tile::WarpGemm<tile::TensorCoreMma<__nv_bfloat16>>>();
}

TEST_F(Fragments, MultiplyBySimt) {
  check<tile::WarpGemm<tile::SimtMma>>();
}

}  // namespace
}  // namespace flbench::gpu::hopper
