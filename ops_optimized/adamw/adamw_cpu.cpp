// SPDX-License-Identifier: Apache-2.0
// AdamW on a CPU. The bound is memory. Against the baseline: vectors in place of scalars,
// prefetching, and one parallel region for all the tensors, which threads divide by element count.
#include <ATen/Parallel.h>

#include <vector>

#include "ops_optimized/adamw/adamw_math.h"
#include "ops_optimized/common/cpu/memory.h"

namespace flbench::adamw {
namespace {

using cpu::Floats;

template <bool WHOLE, class Step, class T>
FLBENCH_INLINE void update(const Step& step, const Slot<T>& slot, int64_t at) {
  Floats values[Step::USED];
#pragma GCC unroll 5
  for (int role = 0; role < Step::USED; ++role) {
    const T* source = slot.data[role] + at;
    cpu::prefetch(source + cpu::PREFETCH_BYTES / sizeof(T));
    values[role] = WHOLE ? cpu::load(source) : cpu::load_some(source, slot.count - at, 1, 1);
  }
  step(values);
#pragma GCC unroll 5
  for (int role = 0; role < Step::USED; ++role) {
    if (!step.writes(role)) continue;
    WHOLE ? cpu::store(values[role], slot.data[role] + at)
          : cpu::store_some(values[role], slot.data[role] + at, slot.count - at);
  }
}

/// `first` and `end` count Floats.
template <class T, bool AMSGRAD>
[[gnu::flatten]] void update_range(const Settings& settings, const Slot<T> slot, int64_t first,
                                   int64_t end) {
  const Step<cpu::Math<T>, AMSGRAD> step(settings, *slot.step);
  const int64_t whole = std::min(end, slot.count / Floats::SIZE);
  for (int64_t i = first; i < whole; ++i) update<true>(step, slot, i * Floats::SIZE);
  if (whole < end) update<false>(step, slot, whole * Floats::SIZE);
}

KernelResult step(const KernelCall& call) {
  return cpu::dispatch_float(call.outputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Settings settings(call);
    const auto update =
        call.outputs[MAX_SQUARE].data != nullptr ? update_range<T, true> : update_range<T, false>;
    std::vector<int64_t> starts = {0};
    for (int i = 0; i < parameter_count(call) && !settings.is_skipped(); ++i) {
      const int64_t count = Slot<T>::of(call, i).count;
      starts.push_back(starts.back() + (count + Floats::SIZE - 1) / Floats::SIZE);
    }
    const int64_t grain = cpu::rows_worth_a_thread(Floats::SIZE);
    at::parallel_for(0, starts.back(), grain, [&](int64_t first, int64_t end) {
      for (int i = 0; starts[i] < end; ++i) {
        if (starts[i + 1] <= first) continue;
        update(settings, Slot<T>::of(call, i), std::max(first, starts[i]) - starts[i],
               std::min(end, starts[i + 1]) - starts[i]);
      }
    });
    return ran("multi_tensor_" FLBENCH_ISA);
  });
}

FLBENCH_CPU_KERNEL("adamw", step);

}  // namespace
}  // namespace flbench::adamw
