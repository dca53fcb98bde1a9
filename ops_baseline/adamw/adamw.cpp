// SPDX-License-Identifier: Apache-2.0
// AdamW one tensor at a time, and one element at a time.
#include "ops_baseline/common/baseline.h"
#include "ops_spec/adamw/kernel_operands.h"

namespace flbench::baseline {
namespace {

using namespace adamw;

template <class T>
struct AdamW {
  static KernelResult update(const KernelCall& call, const Settings settings, const Slot<T> slot) {
    constexpr int64_t CHUNK = 4096;
    return each_row(
        call, (slot.count + CHUNK - 1) / CHUNK, CHUNK, [=] FLBENCH_ON_DEVICE(int64_t chunk) {
          if (settings.is_skipped()) return;
          const float step_size = settings.step_size(*slot.step);
          const float root_correction = settings.root_correction(*slot.step);
          const int64_t end = (chunk + 1) * CHUNK < slot.count ? (chunk + 1) * CHUNK : slot.count;
          for (int64_t i = chunk * CHUNK + Team::member(); i < end; i += Team::SIZE) {
            const auto old = [&](Role role) { return float(slot.data[role][i]); };
            float g = old(GRADIENT);
            if (settings.grad_scale != nullptr) {
              g /= *settings.grad_scale;
              slot.data[GRADIENT][i] = T(g);
            }
            const float average =
                settings.beta1 * old(AVERAGE) + settings.rate1 * settings.sign * g;
            float square = settings.beta2 * old(SQUARE) + settings.rate2 * g * g;
            slot.data[AVERAGE][i] = T(average);
            slot.data[SQUARE][i] = T(square);
            if (slot.data[MAX_SQUARE] != nullptr) {
              square = fmaxf(square, old(MAX_SQUARE));
              slot.data[MAX_SQUARE][i] = T(square);
            }
            const float divisor = sqrtf(square) * root_correction + settings.eps;
            const float change = step_size * average / divisor;
            slot.data[PARAMETER][i] =
                T(old(PARAMETER) - (settings.decay * old(PARAMETER) + change));
          }
        });
  }

  static KernelResult run(const KernelCall& call) {
    KernelResult result = ran("");
    for (int i = 0; i < parameter_count(call) && result.code == KernelResult::Ran; ++i) {
      result = update(call, Settings(call), Slot<T>::of(call, i));
    }
    return result;
  }
};

FLBENCH_BASELINE("adamw", AdamW, outputs[0]);

}  // namespace
}  // namespace flbench::baseline
