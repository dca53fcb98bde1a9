// SPDX-License-Identifier: Apache-2.0
// Block quantization in passes: a norm's sum of squares, each block's largest size, and then the
// codes. Every pass computes the values again, from memory.
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"
#include "ops_spec/quantized/fp8_operands.h"

namespace flbench::baseline {
namespace {

using quantized::BLOCK;
using quantized::Source;

/// A team takes one row of blocks.
template <class T, Source SOURCE>
struct Quantize {
  static KernelResult run(const KernelCall& call) {
    const quantized::Quantization<T> q(call);
    const int64_t down = quantized::blocks_in(q.rows, q.block_rows);
    const int64_t across = quantized::blocks_in(q.width);
    return each_row(call, q.matrices * down, q.width, [=] FLBENCH_ON_DEVICE(int64_t band) {
      const int64_t top = band % down * q.block_rows;
      const int64_t rows = q.rows - top < q.block_rows ? q.rows - top : q.block_rows;
      const T* x = q.x + band / down * q.matrix_stride + top * q.row_stride;
      uint8_t* codes = q.codes + (band / down * q.rows + top) * q.width;
      const float squares = team_sum(SOURCE == Source::RmsNorm ? q.width : 0,
                                     [&](int64_t i) { return float(x[i]) * float(x[i]); });
      const float rstd = 1 / sqrtf(squares / static_cast<float>(q.width) + q.epsilon);
      for (int64_t first = 0; first < q.width; first += BLOCK) {
        const int64_t width = q.width - first < BLOCK ? q.width - first : BLOCK;
        const auto value = [&](int64_t i) {
          const int64_t column = first + i % width;
          const auto own = float(x[i / width * q.row_stride + column]);
          if (SOURCE == Source::Plain) return own;
          return (SOURCE == Source::Swiglu ? silu_value(own) : own * rstd) *
                 float(q.other[top * q.other_stride + column]);
        };
        const float scale = q.scale_for(team_max(rows * width, [&](int64_t i) {
          return fabsf(value(i)) < INFINITY ? fabsf(value(i)) : INFINITY;
        }));
        if (Team::member() == 0) q.scales[band * across + first / BLOCK] = scale;
        team_each(rows * width, [&](int64_t i) {
          codes[i / width * q.width + first + i % width] = quantized::to_e4m3(value(i) / scale);
        });
      }
    });
  }
};

template <class T>
using Plain = Quantize<T, Source::Plain>;
template <class T>
using AfterRmsNorm = Quantize<T, Source::RmsNorm>;
template <class T>
using AfterSwiglu = Quantize<T, Source::Swiglu>;

FLBENCH_BASELINE("quantize_fp8", Plain, inputs[0]);
FLBENCH_BASELINE("rms_norm_quantize_fp8", AfterRmsNorm, inputs[0]);
FLBENCH_BASELINE("swiglu_quantize_fp8", AfterSwiglu, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
