// SPDX-License-Identifier: Apache-2.0
// Block quantization on a CPU. Against the baseline, a block's values are computed once, into a
// buffer that stays in cache, and the loops over them have no branch, so they are vectorized.
#include "ops_optimized/activation/silu_math.h"
#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/common/cpu/memory.h"
#include "ops_spec/quantized/fp8_operands.h"

namespace flbench::quantized {
namespace {

using cpu::Floats;

/// A task is one row of blocks.
template <class T, Source SOURCE>
class Quantizer {
 public:
  explicit Quantizer(const Quantization<T>& q) : q_(q), values_(q.block_rows * BLOCK) {}

  [[gnu::flatten]] void operator()(int64_t band) {
    const int64_t down = blocks_in(q_.rows, q_.block_rows);
    const int64_t top = band % down * q_.block_rows;
    const int64_t rows = std::min<int64_t>(q_.block_rows, q_.rows - top);
    const T* x = q_.x + band / down * q_.matrix_stride + top * q_.row_stride;
    uint8_t* codes = q_.codes + (band / down * q_.rows + top) * q_.width;
    const float rstd = SOURCE == Source::RmsNorm ? rstd_of(x) : 1;
    float* values = values_.data();
    for (int64_t first = 0; first < q_.width; first += BLOCK) {
      const int64_t width = std::min<int64_t>(BLOCK, q_.width - first);
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(x + row * q_.row_stride + first, width, values + row * width);
      if constexpr (SOURCE == Source::Swiglu) {
        for (int64_t i = 0; i < BLOCK / Floats::SIZE; ++i)
          silu::Forward<cpu::Math<float>>{}(&values_[i], &values_[i]);
      }
      for (int64_t i = 0; SOURCE != Source::Plain && i < width; ++i)
        values[i] *= rstd * float(q_.other[top * q_.other_stride + first + i]);
      uint32_t largest = 0;
      for (int64_t i = 0; i < rows * width; ++i) largest = std::max(largest, size_bits(values[i]));
      const float scale = q_.scale_for(same_bits<float>(largest));
      q_.scales[band * blocks_in(q_.width) + first / BLOCK] = scale;
      for (int64_t row = 0; row < rows; ++row) {
        std::transform(values + row * width, values + (row + 1) * width,
                       codes + row * q_.width + first,
                       [inverse = 1 / scale](float value) { return to_e4m3(value * inverse); });
      }
    }
  }

 private:
  float rstd_of(const T* row) const {
    Floats squares = 0;
    for (int64_t i = 0; i < q_.width; i += Floats::SIZE) {
      const Floats some = i + Floats::SIZE <= q_.width
                              ? cpu::load(row + i)
                              : cpu::load_some(row + i, q_.width - i, 1, 0);
      squares = squares + some * some;
    }
    return 1 / std::sqrt(cpu::sum_of(squares) / static_cast<float>(q_.width) + q_.epsilon);
  }

  const Quantization<T>& q_;
  cpu::Buffer values_;
};

template <Source SOURCE>
KernelResult quantize(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Quantization<T> q(call);
    constexpr double FMAS_FOR_A_VALUE = 16;
    cpu::parallel_tasks(q.matrices * blocks_in(q.rows, q.block_rows),
                        FMAS_FOR_A_VALUE * static_cast<double>(call.inputs[0].numel()),
                        [&] { return Quantizer<T, SOURCE>(q); });
    return ran("blocks_in_cache_" FLBENCH_ISA);
  });
}

FLBENCH_CPU_KERNEL("quantize_fp8", quantize<Source::Plain>);
FLBENCH_CPU_KERNEL("rms_norm_quantize_fp8", quantize<Source::RmsNorm>);
FLBENCH_CPU_KERNEL("swiglu_quantize_fp8", quantize<Source::Swiglu>);

}  // namespace
}  // namespace flbench::quantized
