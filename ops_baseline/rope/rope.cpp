// SPDX-License-Identifier: Apache-2.0
// Rotary position embedding one output element at a time.
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

template <class T, bool BACKWARD>
struct Rotation {
  static KernelResult run(const KernelCall& call) {
    const TensorView x = call.inputs[0];
    const TensorView cos = call.inputs[1];
    const TensorView sin = call.inputs[2];
    T* y = call.outputs[0].as<T>();
    const int64_t width = x.sizes[x.rank - 1];
    const int64_t half = cos.sizes[cos.rank - 1] / 2;
    return each_element(call, x.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
      const int64_t channel = i % width;
      const T* own = x.as<T>() + x.offset(i);
      y[i] = *own;
      if (channel >= 2 * half) return;
      const int64_t entry = i / width * 2 * half + channel;
      const int64_t to_partner = channel < half ? half : -half;
      const float crossed =
          float(own[to_partner]) * read<T>(sin, BACKWARD ? entry + to_partner : entry);
      y[i] = T(float(*own) * read<T>(cos, entry) +
               ((channel < half) == BACKWARD ? crossed : -crossed));
    });
  }
};

template <class T>
using Rope = Rotation<T, false>;
template <class T>
using RopeBackward = Rotation<T, true>;

FLBENCH_BASELINE("rope", Rope, inputs[0]);
FLBENCH_BASELINE("rope_backward", RopeBackward, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
