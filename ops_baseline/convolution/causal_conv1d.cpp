// SPDX-License-Identifier: Apache-2.0
// The causal convolution, one element at a time. Each reads its own window and weights from memory.
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"
#include "ops_spec/convolution/kernel_operands.h"
#ifdef FLBENCH_FOR_GPU
#include "ops_spec/convolution/offset_check.cuh"
#endif

namespace flbench::baseline {
namespace {

using convolution::Convolution;
using convolution::Sequence;

struct SiluSlope {
  FLBENCH_HOST_DEVICE float operator()(float x) const { return silu_slope(x); }
};

template <class T>
KernelResult rows_and_states(const KernelCall& call, const Convolution<T>& c) {
  return each_element(call, (c.rows + c.sequences) * c.channels, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const int64_t row = i / c.channels;
    const int64_t channel = i % c.channels;
    if (row >= c.rows) {
#ifdef FLBENCH_FOR_GPU
      if (channel == 0) convolution::check_offsets(c, row - c.rows);
#endif
      if (c.final_state != nullptr) c.write_final_state(c.sequence(row - c.rows), channel);
      if (c.dstate != nullptr) c.write_dstate(c.sequence(row - c.rows), channel, SiluSlope{});
    } else if (const Sequence s = c.sequence_of(row); s.index == c.sequences) {
      c.out[i] = T(0.0F);
    } else if (c.dy != nullptr) {
      c.out[i] = T(c.input_gradient(s, row, channel, SiluSlope{}));
    } else {
      const float inner = c.filtered(s, row, channel);
      c.out[i] = T(c.has_silu ? silu_value(inner) : inner);
    }
  });
}

template <class T>
struct CausalConv1d {
  static KernelResult run(const KernelCall& call) {
    const Convolution<T> c(call);
    const KernelResult result = rows_and_states(call, c);
    if (c.dy == nullptr || result.code != KernelResult::Ran) return result;
    // The bias is one more tap, whose input is 1.
    return each_row(call, c.channels * (c.width + 1), c.rows, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const int64_t channel = i / (c.width + 1);
      const int64_t tap = i % (c.width + 1);
      const float sum = team_sum(c.rows, [&](int64_t row) {
        const Sequence s = c.sequence_of(row);
        if (s.index == c.sequences) return 0.0F;
        return float(c.dy[row * c.channels + channel]) *
               (c.has_silu ? silu_slope(c.filtered(s, row, channel)) : 1) *
               (tap == c.width ? 1 : c.input(s, row + 1 + tap - c.width, channel));
      });
      if (Team::member() != 0) return;
      if (tap < c.width) c.dweight[channel * c.width + tap] = T(sum);
      if (tap == c.width && c.dbias != nullptr) c.dbias[channel] = T(sum);
    });
  }
};

FLBENCH_BASELINE("causal_conv1d", CausalConv1d, inputs[0]);
FLBENCH_BASELINE("causal_conv1d_backward", CausalConv1d, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
