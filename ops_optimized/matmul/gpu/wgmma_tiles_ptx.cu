// SPDX-License-Identifier: Apache-2.0
// Large products on Hopper. The bound is the tensor cores, and the power that feeding them takes.
//
// One block stays on each multiprocessor and walks over tiles. One of its threads has TMA fill a
// ring of stages, and runs ahead into the next tile. Two warpgroups multiply 64 rows each, straight
// from those stages. Two blocks of a cluster take neighbouring rows, and each loads half of b for
// both. Results are finished in fp32, rounded once, and leave by TMA during the next tile.
#include <string>

#include "ops_optimized/common/gpu/hopper/mailbox.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/outbox.cuh"

namespace flbench::matmul {
namespace {

using namespace hopper;

constexpr int ROWS = 128;
constexpr int MULTIPLYING_WARPS = ROWS / WARP_ROWS;
constexpr int THREADS = WARPGROUP + MULTIPLYING_WARPS * LANES;

struct Maps {
  CUtensorMap a, b, up, out;
};

template <int COLUMNS>
struct Shared {
  /// The columns in one copy. Two halves can come from two blocks, or from b and up.
  static constexpr int PART = COLUMNS == 64 ? 64 : COLUMNS / 2;

  struct Stage {
    char a[ROWS * LINE_BYTES];
    char b[COLUMNS / PART][PART * LINE_BYTES];
  };
  static constexpr int STAGES = (192 << 10) / sizeof(Stage);

  Stage stages[STAGES];
  OutboxMemory results[MULTIPLYING_WARPS];
  Ring::Barriers barriers[STAGES];
  Mailbox<Tile>::Memory next_tile;
};

#if FLBENCH_GPU_WGMMA

/// For the filling thread: calls `body(tile)` for each of this block's. It posts them to the
/// others, which so spend no time or registers on the walk. One with no rows is the last.
template <int COLUMNS, class Body>
__device__ void post_tiles(const Product& p, int blocks, Mailbox<Tile>& mailbox, Body body) {
  TileWalk walk(p, ROWS * blocks, COLUMNS);
  Tile tile;
  for (int index = blockIdx.x / blocks; walk.find(p, index, tile); index += gridDim.x / blocks) {
    tile.row += blockIdx.x % blocks * ROWS;
    mailbox.post(tile);
    body(tile);
  }
  mailbox.post({});
}

/// For the others.
template <class Body>
__device__ void each_tile(Mailbox<Tile>& mailbox, Body body) {
  for (Tile tile = mailbox.take(); tile.row_end > 0; tile = mailbox.take()) body(tile);
}

template <class In, int COLUMNS, bool A_ALONG_K, bool B_ALONG_K>
__device__ void fill(const Maps& maps, const Product& p, const Tile& tile, int blocks,
                     Shared<COLUMNS>& shared, Ring& ring) {
  constexpr int PART = Shared<COLUMNS>::PART;
  const int a_plane = p.a.batch_stride == 0 ? 0 : tile.batch;
  const int b_plane = p.b.batch_stride == 0 ? 0 : tile.group;
  const int second = tile.column + (p.is_gated() ? 0 : PART);
  const int rank = blockIdx.x % blocks;
  for (int k = 0; k < static_cast<int>(p.k); k += LINE_BYTES / sizeof(In), ring.advance()) {
    auto& stage = shared.stages[ring.stage()];
    Barrier& full = ring.claim(sizeof(stage));
    load_lines<A_ALONG_K>(stage.a, maps.a, a_plane, tile.row, ROWS, k, full);
    if (rank == 0)
      load_lines<B_ALONG_K>(stage.b[0], maps.b, b_plane, tile.column, PART, k, full, blocks);
    if (PART < COLUMNS && rank == blocks - 1)
      load_lines<B_ALONG_K>(stage.b[COLUMNS / PART - 1], maps.up, b_plane, second, PART, k, full,
                            blocks);
  }
}

/// A stage is released one step late, so that the tensor cores always have the next batch.
/// Returns the last stage, with its batch still running.
template <class T, int COLUMNS, bool A_ALONG_K, bool B_ALONG_K>
__device__ int start_sums(float (&sums)[COLUMNS / 2], int steps, int warpgroup,
                          Shared<COLUMNS>& shared, Ring& ring, Outbox<T, COLUMNS / 2>& outbox) {
  int previous = 0;
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const auto& stage = shared.stages[ring.stage()];
    ring.wait_until_full();
    multiply_line<T, A_ALONG_K, B_ALONG_K>(sums, stage.a + warpgroup * SQUARE_BYTES, stage.b,
                                           step > 0);
    end_products<1>();
    if (step > 0) ring.release(previous);
    previous = ring.stage();
    if (step % 2 == 0) outbox.send();
  }
  outbox.send_all();
  return previous;
}

/// The tensor cores keep about 14 bits of an fp8 sum, so each line's is added in fp32. Meanwhile
/// the other warpgroup has them.
template <int COLUMNS>
__device__ void add_up_fp8(float (&sums)[COLUMNS / 2], int steps, int warpgroup,
                           Shared<COLUMNS>& shared, Ring& ring) {
  constexpr int PART = COLUMNS == 64 ? 32 : 64;
  float part[PART];
#pragma unroll
  for (float& sum : sums) sum = 0;
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const auto& stage = shared.stages[ring.stage()];
    ring.wait_until_full();
#pragma unroll
    for (int first = 0; first < COLUMNS / 2; first += PART) {
      multiply_line<E4m3, true, true>(part, stage.a + warpgroup * SQUARE_BYTES,
                                      stage.b[first / PART], false);
      end_products<0>();
      collect(part);
      if (first + PART == COLUMNS / 2) ring.release(ring.stage());
#pragma unroll
      for (int i = 0; i < PART; ++i) sums[first + i] += part[i];
    }
  }
}

#endif

template <class In, class Out, int COLUMNS, bool A_ALONG_K, bool B_ALONG_K>
__global__ void __launch_bounds__(THREADS, 1)
    multiply_tiles(const __grid_constant__ Maps maps, const __grid_constant__ Product p, int blocks,
                   bool has_out_map) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<Shared<COLUMNS>*>(memory);
  if (threadIdx.x == MULTIPLYING_WARPS * LANES) {
    prefetch(maps.a);
    prefetch(maps.b);
    prefetch(maps.up);
    if (has_out_map) prefetch(maps.out);
  }
  Mailbox<Tile> mailbox(shared.next_tile, MULTIPLYING_WARPS * LANES);
  Ring ring(shared.barriers, shared.STAGES, MULTIPLYING_WARPS, blocks);
  // By a shuffle, so that the compiler knows that a warp agrees on it.
  const int warp = __shfl_sync(~0U, threadIdx.x / LANES, 0);
  if (warp >= MULTIPLYING_WARPS) {
    shrink_registers<40>();
    if (threadIdx.x == MULTIPLYING_WARPS * LANES) {
      post_tiles<COLUMNS>(p, blocks, mailbox, [&](const Tile& tile) {
        fill<In, COLUMNS, A_ALONG_K, B_ALONG_K>(maps, p, tile, blocks, shared, ring);
      });
    }
    __syncwarp();
    ring.close();
  } else {
    grow_registers<232>();
    const int steps = gpu::ceil_div(p.k, LINE_BYTES / sizeof(In));
    Outbox<Out, COLUMNS / 2> outbox(maps.out, shared.results[warp]);
    each_tile(mailbox, [&](Tile at) {
      float sums[COLUMNS / 2];
      at.row += warp * WARP_ROWS;
      if constexpr (sizeof(In) == 1) {
        add_up_fp8(sums, steps, warp / 4, shared, ring);
        if (at.row >= at.row_end) return;
        finish<In, Out>(p, at, sums);
      } else {
        const int last = start_sums<In, COLUMNS, A_ALONG_K, B_ALONG_K>(sums, steps, warp / 4,
                                                                       shared, ring, outbox);
        const Bias<Out, COLUMNS / 2> bias(p, at);
        collect(sums);
        ring.release(last);
        if (at.row >= at.row_end) return;
        finish<In, Out>(p, at, sums, &bias);
      }
      // TMA stops at the tensor's last row, and would not stop at a group's.
      if (sizeof(Out) == 2 && has_out_map &&
          (at.row + WARP_ROWS <= at.row_end || at.row_end == p.m)) {
        outbox.put(p, at, sums);
        if (sizeof(In) == 1) outbox.send_all();  // fp8's partial sums need the registers
      } else {
        store_fragments<Out>(p, at, sums);
      }
    });
    if (sizeof(In) > 1) outbox.send_all();
    wait_for_stores<0>();
    ring.close();
  }
#endif
}

template <class In, class Out, int COLUMNS, bool A_ALONG_K, bool B_ALONG_K>
KernelResult start(const KernelCall& call, const Product& p, const Layouts& layouts, int blocks) {
  const auto kernel = multiply_tiles<In, Out, COLUMNS, A_ALONG_K, B_ALONG_K>;
  const gpu::BlockShape shape{THREADS, sizeof(Shared<COLUMNS>), blocks};
  const int64_t room = gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
  if (room == 0) return declined("a block does not fit this card");
  const Layout out{p.out, sizeof(Out), p.n, p.m, p.batches, p.n, p.m * p.n};
  // A box's last 16 bytes are written whole, even past the width.
  const bool has_out_map = sizeof(Out) == 2 && p.n % 8 == 0 && out.suits_tma();
  const Maps maps{layouts.a.map(ROWS), layouts.b.map(Shared<COLUMNS>::PART),
                  layouts.up.map(Shared<COLUMNS>::PART),
                  has_out_map ? tensor_map(out, WARP_ROWS) : CUtensorMap{}};
  const int64_t clusters = std::min(room, TileWalk(p, ROWS * blocks, COLUMNS).count(p));
  static const std::string SIZE = "128x" + std::to_string(COLUMNS);
  static const std::string NAMES[] = {"wgmma_" + SIZE, "wgmma_2x" + SIZE};
  return gpu::launch_shaped(call, NAMES[blocks - 1].c_str(), kernel, clusters * blocks, shape, maps,
                            p, blocks, has_out_map);
}

template <class In, class Out, int COLUMNS>
KernelResult start_for_layouts(const KernelCall& call, const Product& p, const Layouts& layouts,
                               int blocks) {
  if constexpr (sizeof(In) == 1) {
    return start<In, Out, COLUMNS, true, true>(call, p, layouts, blocks);
  } else if constexpr (sizeof(In) == 2) {
    return with_flag(layouts.a.is_along_k, [&](auto a) {
      return with_flag(layouts.b.is_along_k, [&](auto b) {
        return start<In, Out, COLUMNS, decltype(a)::value, decltype(b)::value>(call, p, layouts,
                                                                               blocks);
      });
    });
  } else {
    return declined(NEEDS_HOPPER);
  }
}

}  // namespace

KernelResult wgmma_tiles(const KernelCall& call, const Product& p, int columns, int blocks) {
  if (columns == 64 && p.is_gated()) return declined("a gated tile needs 128 columns");
  const std::optional<Layouts> layouts = Layouts::of(call, p);
  if (!layouts) return declined(NEEDS_HOPPER);
  return dispatch_types<__half, __nv_bfloat16>(call, [&](auto in, auto out) {
    using In = typename decltype(in)::Type;
    using Out = typename decltype(out)::Type;
    const auto run = columns == 256   ? start_for_layouts<In, Out, 256>
                     : columns == 128 ? start_for_layouts<In, Out, 128>
                                      : start_for_layouts<In, Out, 64>;
    return run(call, p, *layouts, blocks);
  });
}

}  // namespace flbench::matmul
