// SPDX-License-Identifier: Apache-2.0
// The tile layer, on GEMMs of small whole numbers, which every type holds and adds exactly.
#include <random>

#include "ops_optimized/common/gpu/tile/deferred_store.cuh"
#include "ops_optimized/common/gpu/tile/partial_sums.cuh"
#include "ops_optimized/common/gpu/tile/tile_mma.cuh"
#include "tests/hopper/fixture.cuh"

namespace flbench::gpu::hopper {
namespace {

using T = __half;

/// One k-tile of two warpgroups. The last lines of a and b, and the end of K, are absent.
constexpr int M = 120, N = 104, K = 56;
constexpr int THREADS = 2 * WARPGROUP;

struct Operand {
  tile::TensorMaps maps;
  const T* data;
  int lines;
};

#if FLBENCH_GPU_WGMMA

constexpr int LINES = 128, WIDTH = 112;

template <bool K_MAJOR>
__device__ void load_by_cp_async(tile::SharedTile<T, K_MAJOR> target, const Operand& from) {
  using Loader = tile::AsyncLoader<T, K_MAJOR>;
  const typename Loader::Strides strides{K_MAJOR ? K : 1, K_MAJOR ? 1 : from.lines};
  for (int line = 0; line < LINES; line += Loader::LINES)
    Loader(from.data + line * strides.line, strides, from.lines - line)
        .load(target, line, strides, K);
}

#endif

/// out = a b', stored transposed if `TRANSPOSES`.
template <class Mma, bool BY_TMA, bool K_MAJOR, bool TRANSPOSES>
__global__ void __launch_bounds__(THREADS)
    multiply(const __grid_constant__ Operand a, const __grid_constant__ Operand b, T* out) {
#if FLBENCH_GPU_WGMMA
  __shared__ tile::StoreBuffer memory[2 * LINES / tile::WARP_ROWS];
  __shared__ Pipeline::Barriers barriers;
  const tile::SharedTile<T, K_MAJOR> left{memory[0].bytes};
  const tile::SharedTile<T, K_MAJOR> right = left.from(LINES);
  Pipeline pipeline(&barriers, 1, 1, 1);
  if constexpr (BY_TMA) {
    const tile::Boxes boxes{K_MAJOR ? 1 : 2, K_MAJOR ? LINES : 64, K_MAJOR};
    if (threadIdx.x == 0) {
      const tile::TmaLoader<T> of_a(a.maps, boxes, {}, a.lines), of_b(b.maps, boxes, {}, b.lines);
      Mbarrier& full = pipeline.producer_acquire(of_a.bytes() + of_b.bytes());
      of_a.load(left.data, full);
      of_b.load(right.data, full);
    }
    pipeline.consumer_wait();
  } else {
    load_by_cp_async(left, a);
    load_by_cp_async(right, b);
    async_copy::commit();
    async_copy::wait<0>();
    fence_proxy_async();
  }
  __syncthreads();
  tile::Accumulator<LINES> acc[1];
  Mma::template multiply<WIDTH>(acc, left.from(threadIdx.x / WARPGROUP * 64), right, false);
  Mma::template wait<WIDTH>(acc);
  __syncthreads();
  const int row = threadIdx.x / LANES * tile::WARP_ROWS;
  tile::DeferredStore<T, LINES, TRANSPOSES> store(memory[threadIdx.x / LANES], TRANSPOSES ? M : N,
                                                  K_MAJOR);
  store.hold(acc[0]);
  store.aim(out + row * (TRANSPOSES ? 1 : N), M - row, N);
  store.flush();
#endif
}

/// Block 0 sends each value's place to block 1, which adds it to 1000.
__global__ void hand_over(tile::PartialSums<64>* slot, float* out) {
  tile::Accumulator<64> acc;
  acc.each(
      64, [&](int i) { acc.values[i] = blockIdx.x == 0 ? acc.row(i) * 64 + acc.column(i) : 1000; });
  if (blockIdx.x == 0) return slot->send(acc, 48);
  slot->add_to(acc, 48);
  acc.each(64, [&](int i) { out[acc.row(i) * 64 + acc.column(i)] = acc.values[i]; });
}

class Tiles : public OnHopper {
 protected:
  template <class Mma, bool BY_TMA, bool K_MAJOR, bool TRANSPOSES>
  void check() {
    SCOPED_TRACE(__PRETTY_FUNCTION__);
    const std::vector<T> a = draw(M * K);
    const std::vector<T> b = draw(N * K);
    std::vector<float> wanted(M * N);
    for (int i = 0; i < M * N * K; ++i) {
      const int m = i / K / N, n = i / K % N, k = i % K;
      wanted[TRANSPOSES ? n * M + m : m * N + n] +=
          float(a[K_MAJOR ? m * K + k : k * M + m]) * float(b[K_MAJOR ? n * K + k : k * N + n]);
    }
    const OnCard<T> a_there(a), b_there(b), out(std::vector<T>(M * N, T(0.5F)));
    const auto operand = [](const OnCard<T>& there, int lines) {
      const CUtensorMap map =
          K_MAJOR ? there.map(K, lines, K, lines) : there.map(lines, K, lines, 64);
      return Operand{{K_MAJOR ? CUtensorMap{} : map, map}, there.data(), lines};
    };
    run(multiply<Mma, BY_TMA, K_MAJOR, TRANSPOSES>, {THREADS}, operand(a_there, M),
        operand(b_there, N), out.data());
    const std::vector<T> found = out.read();
    EXPECT_EQ(std::vector<float>(found.begin(), found.end()), wanted);
  }

  template <class Mma>
  void check_every_way_in_and_out() {
    check<Mma, true, true, false>();
    check<Mma, true, false, true>();
    check<Mma, false, true, true>();
    check<Mma, false, false, false>();
  }

 private:
  std::vector<T> draw(int count) {
    std::vector<T> values(count);
    for (T& value : values) value = T(static_cast<float>(random_() % 7) - 3);
    return values;
  }

  std::mt19937 random_;
};

TEST_F(Tiles, MultiplyByWgmma) {
  check_every_way_in_and_out<tile::Wgmma>();
}

TEST_F(Tiles, MultiplyByMmaSync) {
  check_every_way_in_and_out<tile::MmaSync>();
}

TEST_F(Tiles, HandOverPartialSumsAgainAndAgain) {
  const OnCard<tile::PartialSums<64>> slot(std::vector<tile::PartialSums<64>>(1));
  std::vector<float> wanted(tile::WARP_ROWS * 64);
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = 1000 + (i % 64 < 48 ? i : 0);
  for (int time = 0; time < 3; ++time) {
    const OnCard<float> out(std::vector<float>(wanted.size()));
    run(hand_over, {LANES, 0, 2}, slot.data(), out.data());
    EXPECT_EQ(out.read(), wanted);
  }
}

}  // namespace
}  // namespace flbench::gpu::hopper
