// SPDX-License-Identifier: Apache-2.0
// GEMM on a CPU, in fp32, after GotoBLAS and BLIS. The bound is FMA throughput, and the baseline
// loads two values for each FMA. Here the threads take output tiles. A slice of K of each operand
// is packed into panels that the caches hold, and a micro-kernel keeps its accumulators in
// registers for the whole slice. With few rows the bound is reading b, so nothing is packed.
#include <ATen/Parallel.h>

#include <atomic>

#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/matmul/activation.h"
#include "ops_optimized/matmul/cpu/macro_kernel.h"
#include "ops_optimized/matmul/cpu/skinny_gemm.h"

namespace flbench::matmul {
namespace {

using cpu::Floats;

constexpr int MIN_TILE = 128;

template <class Out>
void store_row(const float* values, Out* out, int columns) {
  if constexpr (std::is_same_v<Out, float>) {
    std::copy_n(values, columns, out);
  } else {
    at::vec::convert(values, out, columns);
  }
}

/// `acc` has a row for each of the tile's, with up's accumulators in its second half.
template <class Out>
void epilogue(const Product& p, const Tile& tile, int rows, int columns, float* acc) {
  const bool is_affine = p.addend != nullptr || p.row_scales != nullptr || p.alpha != 1;
  for (int r = 0; r < rows; ++r, acc += ACC_PITCH) {
    for (int c = 0; is_affine && c < columns; ++c)
      acc[c] = p.affine<Out>(acc[c], tile.batch, tile.row + r, tile.column + c);
    const auto in = [&](void* output) {
      return p.row_of<Out>(output, tile.batch, tile.row + r) + tile.column;
    };
    if (p.saved[0] != nullptr) store_row(acc, in(p.saved[0]), columns);
    if (p.saved[1] != nullptr) store_row(acc + MAX_TILE / 2, in(p.saved[1]), columns);
    for (int c = 0; p.activation != Activation::None && c < columns; c += Floats::SIZE) {
      const Floats up = p.is_gated() ? cpu::load(acc + MAX_TILE / 2 + c) : Floats(0);
      cpu::store(activated<cpu::Math<Out>>(p.activation, cpu::load(acc + c), up), acc + c);
    }
    store_row(acc, in(p.out), columns);
  }
}

/// The largest tiles that divide evenly enough among the threads.
std::pair<int, int> tile_sizes(const Product& p, int threads) {
  int rows = MAX_TILE;
  int columns = MAX_TILE;
  const auto is_uneven = [&] {
    const int64_t count = TileScheduler(p, rows, columns).count(p);
    return count % threads != 0 && count < 4 * threads;
  };
  while (rows > MIN_TILE && is_uneven())
    (columns > MIN_TILE && columns >= rows ? columns : rows) /= 2;
  return {rows, columns};
}

template <class In, class Out>
KernelResult typed_gemm(const Product& p) {
  const double fmas = static_cast<double>(p.batches * p.m * p.n) * static_cast<double>(p.k);
  const int threads = fmas < cpu::FMAS_WORTH_A_THREAD ? 1 : at::get_num_threads();
  const std::pair<int, int> most = tile_sizes(p, threads);
  const int parts = p.is_gated() ? 2 : 1;
  const bool skips_packing = is_skinny<In>(p);
  std::atomic<int> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    Scratch& scratch = Scratch::own();
    TileScheduler scheduler(p, most.first, most.second);
    for (Tile tile{}; scheduler.find(p, next++, tile);) {
      const int rows = std::min(most.first, tile.row_end - tile.row);
      const int columns =
          static_cast<int>(std::min<int64_t>(most.second / parts, p.n - tile.column));
      for (int part = 0; part < parts; ++part) {
        const Block block{p.a, part == 0 ? p.b : p.up,           tile, rows, columns,
                          p.k, scratch.acc + part * MAX_TILE / 2};
        skips_packing ? skinny_gemm<In>(block) : macro_kernel<In>(block, scratch);
      }
      epilogue<Out>(p, tile, rows, columns, scratch.acc);
    }
  });
  return ran(skips_packing ? "few_rows_" FLBENCH_ISA : "packed_" FLBENCH_ISA);
}

KernelResult gemm(const KernelCall& call) {
  const Product p(call);
  if (const char* reason = index_overflow_reason(p)) return declined(reason);
  return dispatch_types<c10::Half, c10::BFloat16>(call, [&](auto in, auto out) {
    return typed_gemm<typename decltype(in)::Type, typename decltype(out)::Type>(p);
  });
}

FLBENCH_CPU_KERNEL("mm", gemm);
FLBENCH_CPU_KERNEL("addmm", gemm);
FLBENCH_CPU_KERNEL("bmm", gemm);
FLBENCH_CPU_KERNEL("linear", gemm);
FLBENCH_CPU_KERNEL("linear_act", gemm);
FLBENCH_CPU_KERNEL("linear_swiglu", gemm);
FLBENCH_CPU_KERNEL("linear_act_training", gemm);
FLBENCH_CPU_KERNEL("linear_swiglu_training", gemm);
FLBENCH_CPU_KERNEL("grouped_mm", gemm);
FLBENCH_CPU_KERNEL("scaled_mm", gemm);

}  // namespace
}  // namespace flbench::matmul
