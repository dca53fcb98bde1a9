// SPDX-License-Identifier: Apache-2.0
// RWKV7's token-shift mixes, bound by memory bandwidth. Against the baseline, the six share one
// read of their two inputs, and accesses are vectorized.
#include "ops_optimized/common/elementwise.h"

namespace flbench::rwkv7_mixing {
namespace {

template <int COUNT>
struct Addcmul {
  template <class Math>
  struct Op {
    using V = typename Math::Value;
    static constexpr int INPUTS = 2 + COUNT;  // hidden, delta, each vector
    static constexpr int OUTPUTS = COUNT;

    FLBENCH_INLINE void operator()(const V* in, V* out) const {
      for (int n = 0; n < COUNT; ++n) out[n] = Math::fma(in[1], in[2 + n], in[0]);
    }
  };
};

template <class Math>
struct Mix {
  using V = typename Math::Value;
  static constexpr int INPUTS = 3;  // x, the one before, the weight
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    out[0] = Math::fma(in[1] - in[0], in[2], in[0]);
  }
};

template <class Math>
struct ReluSquared {
  using V = typename Math::Value;
  static constexpr int INPUTS = 1;
  static constexpr int OUTPUTS = 1;

  FLBENCH_INLINE void operator()(const V* in, V* out) const {
    out[0] = Math::where_negative(in[0], 0, in[0] * in[0]);
  }
};

KernelResult addcmul(const KernelCall& call) {
  return call.output_count == 5 ? elementwise<Addcmul<5>::Op>(call)
                                : elementwise<Addcmul<6>::Op>(call);
}

FLBENCH_OPTIMIZED("fused_addcmul_rwkv7", addcmul);
FLBENCH_OPTIMIZED("channel_mixing_rwkv7:mix", elementwise<Mix>);
FLBENCH_OPTIMIZED("channel_mixing_rwkv7:square", elementwise<ReluSquared>);

}  // namespace
}  // namespace flbench::rwkv7_mixing
