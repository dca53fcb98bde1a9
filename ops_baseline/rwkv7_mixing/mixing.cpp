// SPDX-License-Identifier: Apache-2.0
// RWKV7's mixes, one element at a time.
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

template <class T>
struct FusedAddcmul {
  static KernelResult run(const KernelCall& call) {
    const TensorView hidden = call.inputs[0];
    const TensorView delta = call.inputs[1];
    KernelResult result = ran("");
    for (int n = 0; n < call.output_count && result.code == KernelResult::Ran; ++n) {
      const TensorView x = call.inputs[2 + n];
      const TensorView y = call.outputs[n];
      result = each_element(call, y.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
        write<T>(y, i, read<T>(hidden, i) + read<T>(delta, i) * read<T>(x, i));
      });
    }
    return result;
  }
};

/// With one input it is the square of a relu; with three, a mix of the first two.
template <class T>
struct ChannelMixing {
  static KernelResult run(const KernelCall& call) {
    const bool mixes = call.input_count == 3;
    const TensorView x = call.inputs[0];
    const TensorView before = call.inputs[mixes ? 1 : 0];
    const TensorView weight = call.inputs[mixes ? 2 : 0];
    const TensorView y = call.outputs[0];
    return each_element(call, y.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
      const float own = read<T>(x, i);
      write<T>(y, i,
               mixes     ? own + (read<T>(before, i) - own) * read<T>(weight, i)
               : own < 0 ? 0
                         : own * own);
    });
  }
};

FLBENCH_BASELINE("fused_addcmul_rwkv7", FusedAddcmul, inputs[0]);
FLBENCH_BASELINE("channel_mixing_rwkv7:mix", ChannelMixing, inputs[0]);
FLBENCH_BASELINE("channel_mixing_rwkv7:square", ChannelMixing, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
