// SPDX-License-Identifier: Apache-2.0
// Runs a GEMM on Hopper's wgmma kernels, by a given plan or by the cost model's.
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/matmul/gpu/cost_model.h"
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/tma_operands.cuh"
#include "ops_optimized/matmul/gpu/wgmma_epilogue.cuh"

namespace flbench::matmul {
namespace {

/// Shapes whose plans a thread remembers. A search takes some tens of microseconds.
constexpr size_t MAX_CACHED_PLANS = 1 << 14;

Gemm facts_of(const Product& p, const Layouts& layouts) {
  const int bytes = layouts.a.element_bytes;
  const bool is_addend_a_row = p.addend == nullptr || p.addend_strides[1] == 0;
  const auto is_skewed = [&](const OperandLayout& layout) {
    return layout.rows > 1 && layout.row_stride * bytes % hopper::SWIZZLE_BYTES != 0;
  };
  return {static_cast<int>(p.m),
          static_cast<int>(p.n),
          static_cast<int>(gpu::ceil_div(p.k * bytes, hopper::SWIZZLE_BYTES)),
          static_cast<int>(p.ends != nullptr ? p.groups : p.batches),
          bytes,
          layouts.a.is_k_major,
          layouts.b.is_k_major,
          is_skewed(layouts.a),
          is_skewed(layouts.b),
          p.is_gated(),
          p.ends != nullptr,
          !is_unfused(p),
          has_vector_rows(p) && is_addend_a_row};
}

Card measure_card() {
  Card card{{}, gpu::memory_bytes_per_us()};
  for (int size = 1; size <= MAX_SPLITS; ++size) card.clusters[size] = split_k_capacity(size);
  return card;
}

/// Such as wgmma_2x128x208_swapped_stream_k. The text lives as long as the process.
const char* name_of(const Plan& plan) {
  std::string name = std::string("wgmma_") + (plan.multicast == Multicast::Right ? "2x" : "") +
                     std::to_string(plan.rows) + "x" + std::to_string(plan.width) +
                     (plan.multicast == Multicast::Left ? "x2" : "") +
                     (plan.is_swapped ? "_swapped" : "");
  if (plan.schedule == Schedule::StreamK) name += "_stream_k";
  if (plan.splits > 1) name += "_split_k" + std::to_string(plan.splits);
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names.insert(name).first->c_str();
}

struct NamedPlan {
  Plan plan;
  const char* name;
};

NamedPlan cached_plan(const KernelCall& call, const Gemm& g) {
  const auto key = std::tuple(g.m, g.n, g.steps, g.batches, g.element_bytes, g.is_a_k_major,
                              g.is_b_k_major, g.is_a_skewed, g.is_b_skewed, g.is_gated,
                              g.is_grouped, g.is_fused, g.may_transpose, call.device);
  thread_local std::map<std::remove_const_t<decltype(key)>, NamedPlan> known;
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == MAX_CACHED_PLANS) known.clear();
  const Plan plan = cheapest_plan(g, measure_card());
  return known[key] = {plan, name_of(plan)};
}

KernelResult run(const KernelCall& call, const Product& p, const Layouts& layouts,
                 const NamedPlan& chosen) {
  return chosen.plan.schedule == Schedule::SplitK
             ? split_k_gemm(call, p, layouts, chosen.plan, chosen.name)
             : persistent_gemm(call, p, layouts, chosen.plan, chosen.name);
}

}  // namespace

KernelResult wgmma_gemm(const KernelCall& call, const Product& p) {
  const std::optional<Layouts> layouts = Layouts::of(call, p);
  if (!layouts) return declined(NEEDS_HOPPER);
  return run(call, p, *layouts, cached_plan(call, facts_of(p, *layouts)));
}

KernelResult wgmma_gemm_by_plan(const KernelCall& call, const Product& p, const Plan& plan) {
  const std::optional<Layouts> layouts = Layouts::of(call, p);
  if (!layouts) return declined(NEEDS_HOPPER);
  if (!suits(facts_of(p, *layouts), plan)) return declined("this plan does not suit the operands");
  return run(call, p, *layouts, {plan, name_of(plan)});
}

}  // namespace flbench::matmul
