// SPDX-License-Identifier: Apache-2.0
// The mathematics of RWKV7's mixes, for the CPU and GPU elementwise skeletons.
#pragma once

#include "ops_optimized/common/polynomial.h"

namespace flbench::rwkv7_mixing {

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

}  // namespace flbench::rwkv7_mixing
