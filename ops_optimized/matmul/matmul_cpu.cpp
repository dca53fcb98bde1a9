// SPDX-License-Identifier: Apache-2.0
// Matrix products on a CPU, in fp32. The bound is the rate of multiply-adds. The baseline loads two
// values for each. Here the threads take tiles. A slice of K of each factor is packed into panels
// that the caches hold, and a block of results stays in registers for the whole slice. With few
// rows the bound is reading b, so it is multiplied where it lies.
#include <ATen/Parallel.h>

#include <atomic>

#include "ops_optimized/common/cpu/products.h"
#include "ops_optimized/matmul/activation.h"
#include "ops_optimized/matmul/cpu/few_rows.h"
#include "ops_optimized/matmul/cpu/panels.h"

namespace flbench::matmul {
namespace {

using cpu::Floats;

constexpr int MIN_TILE = 128;

/// `sums` has a row for each of the tile's, with up's sums in its second half.
template <class Out>
void put_results(const Product& p, const Tile& tile, int rows, int columns, float* sums) {
  const bool is_affine = p.addend != nullptr || p.row_scales != nullptr || p.alpha != 1;
  for (int r = 0; r < rows; ++r, sums += SUMS_PITCH) {
    for (int c = 0; is_affine && c < columns; ++c)
      sums[c] = p.affine<Out>(sums[c], tile.batch, tile.row + r, tile.column + c);
    for (int c = 0; p.activation != Activation::None && c < columns; c += Floats::SIZE) {
      const Floats up = p.is_gated() ? cpu::load(sums + MAX_TILE / 2 + c) : Floats(0);
      cpu::store(activated<cpu::Math<Out>>(p.activation, cpu::load(sums + c), up), sums + c);
    }
    Out* out = p.out_row<Out>(tile.batch, tile.row + r) + tile.column;
    if constexpr (std::is_same_v<Out, float>) {
      std::copy_n(sums, columns, out);
    } else {
      at::vec::convert(sums, out, columns);
    }
  }
}

/// The largest tiles of which every thread gets an even share.
std::pair<int, int> tile_sizes(const Product& p, int threads) {
  int rows = MAX_TILE;
  int columns = MAX_TILE;
  const auto is_uneven = [&] {
    const int64_t count = TileWalk(p, rows, columns).count(p);
    return count % threads != 0 && count < 4 * threads;
  };
  while (rows > MIN_TILE && is_uneven())
    (columns > MIN_TILE && columns >= rows ? columns : rows) /= 2;
  return {rows, columns};
}

template <class In, class Out>
KernelResult multiply(const Product& p) {
  const double products = static_cast<double>(p.batches * p.m * p.n) * static_cast<double>(p.k);
  const int threads = products < cpu::PRODUCTS_WORTH_A_THREAD ? 1 : at::get_num_threads();
  const std::pair<int, int> most = tile_sizes(p, threads);
  const int parts = p.is_gated() ? 2 : 1;
  const bool is_few = has_few_rows<In>(p);
  std::atomic<int> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    Scratch& scratch = Scratch::own();
    TileWalk walk(p, most.first, most.second);
    for (Tile tile{}; walk.find(p, next++, tile);) {
      const int rows = std::min(most.first, tile.row_end - tile.row);
      const int columns =
          static_cast<int>(std::min<int64_t>(most.second / parts, p.n - tile.column));
      for (int part = 0; part < parts; ++part) {
        const Block block{p.a,
                          part == 0 ? p.b : p.up,
                          tile,
                          rows,
                          columns,
                          p.k,
                          scratch.sums + part * MAX_TILE / 2};
        is_few ? multiply_in_place<In>(block) : multiply_packed<In>(block, scratch);
      }
      put_results<Out>(p, tile, rows, columns, scratch.sums);
    }
  });
  return ran(is_few ? "few_rows_" FLBENCH_ISA : "packed_" FLBENCH_ISA);
}

KernelResult product(const KernelCall& call) {
  const Product p(call);
  if (const char* reason = unless_countable(p)) return declined(reason);
  return dispatch_types<c10::Half, c10::BFloat16>(call, [&](auto in, auto out) {
    return multiply<typename decltype(in)::Type, typename decltype(out)::Type>(p);
  });
}

FLBENCH_CPU_KERNEL("mm", product);
FLBENCH_CPU_KERNEL("addmm", product);
FLBENCH_CPU_KERNEL("bmm", product);
FLBENCH_CPU_KERNEL("linear", product);
FLBENCH_CPU_KERNEL("linear_act", product);
FLBENCH_CPU_KERNEL("linear_swiglu", product);
FLBENCH_CPU_KERNEL("grouped_mm", product);
FLBENCH_CPU_KERNEL("scaled_mm", product);

}  // namespace
}  // namespace flbench::matmul
