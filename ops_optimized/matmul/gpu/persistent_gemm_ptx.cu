// SPDX-License-Identifier: Apache-2.0
// Launches the persistent GEMM.
#include "ops_optimized/matmul/gpu/persistent_gemm.cuh"

namespace flbench::matmul {

KernelResult persistent_gemm(const KernelCall& call, const Product& given, const Layouts& layouts,
                             const Plan& plan, const char* name, const int32_t* k_ends) {
  using namespace persistent;
  const bool fuses = !has_bias_at_most(given) || !has_vector_rows(given) || given.ends != nullptr ||
                     k_ends != nullptr;
  Kernel kernel = nullptr;
  dispatch_types<__half, __nv_bfloat16>(call, [&](auto in, auto out) {
    kernel = kernel_for<typename decltype(in)::Type, typename decltype(out)::Type>(
        layouts, plan.is_swapped, fuses, given.activation);
    return ran(name);
  });
  const Product p = plan.is_swapped ? transposed(given) : given;
  const int rows = plan.rows * (plan.multicast == Multicast::Right ? 2 : 1);
  const int width = plan.width * (plan.multicast == Multicast::Left ? 2 : 1);
  const int columns = p.is_gated() ? width / 2 : width;
  const TileScheduler tiles(p, rows, width);
  const int count = tiles.count(p);
  const int down = gpu::ceil_div(p.m, rows);
  const int across = gpu::ceil_div(p.n, columns);
  Grid grid{plan.width,
            plan.multicast,
            rows,
            columns,
            count,
            down * across,
            {down, across, rows, columns},
            tiles,
            {},
            nullptr,
            k_ends,
            has_vector_rows(given)};
  const gpu::BlockShape shape{THREADS, MAX_SHARED_BYTES, grid.blocks(),
                              overlaps_previous(layouts) && k_ends == nullptr};
  const int resident = gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
  if (resident == 0) return declined("a block does not fit this card");

  const int steps = gpu::ceil_div(p.k * layouts.a.element_bytes, hopper::SWIZZLE_BYTES);
  if (plan.schedule == Schedule::StreamK) {
    grid.schedule =
        tile::StreamK::of(count, steps, std::min<int64_t>(resident, int64_t{count} * steps));
    grid.partials = static_cast<tile::PartialSums<MAX_WIDTH>*>(
        call.workspace(resident * grid.blocks() * CONSUMER_WARPS * sizeof(*grid.partials)));
  } else {
    grid.schedule = tile::StreamK::data_parallel(steps, std::min<int64_t>(resident, count));
  }
  StageLoads loads = StageLoads::of(layouts, plan, p, sizeof(SharedStorage));
  if (k_ends != nullptr) {
    loads.maps[0].whole = hopper::ragged_tensor_map(layouts.a, 64);
    loads.maps[1].whole = hopper::ragged_tensor_map(layouts.b, 64);
    grid.schedule.steps = 1;  // so that no tile counts as cut short
  }
  return gpu::launch_shaped(call, name, kernel, grid.schedule.workers * grid.blocks(), shape, grid,
                            loads, p);
}

}  // namespace flbench::matmul
