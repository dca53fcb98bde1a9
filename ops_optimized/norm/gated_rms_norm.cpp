// SPDX-License-Identifier: Apache-2.0
// gated_rms_norm. The bound is memory bandwidth. The gate is fused into the norm's pass, so three
// tensors move where PyTorch moves seven. The backward recomputes rstd in the reduction that it
// needs anyway, and accumulates the weight's gradient in the same pass.
#include "ops_optimized/activation/silu_math.h"
#include "ops_optimized/common/rows.h"

namespace flbench::gated_rms_norm {

template <class Math>
struct Norm : RowOperator {
  using V = typename Math::Value;
  static constexpr int COLUMNS = 1;  // weight
  static constexpr bool READS_COLUMNS = true;

  explicit Norm(const KernelCall& call)
      : eps(static_cast<float>(call.scalars[0].real)),
        inverse_width(1 / static_cast<float>(call.inputs[0].sizes[1])) {}

  FLBENCH_INLINE V rstd_of(const V& squares) const {
    return Math::rsqrt(Math::fma(squares, inverse_width, eps));
  }
  FLBENCH_INLINE static V silu_of(const V& gate) {
    V result;
    silu::Forward<Math>{}(&gate, &result);
    return result;
  }

  float eps, inverse_width;
};

template <class Math>
struct Forward : Norm<Math> {
  using V = typename Math::Value;
  using Norm<Math>::Norm;
  static constexpr int INPUTS = 2;  // x, gate

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    V squares = 0;
    row.each([&](const auto& at) { squares = Math::fma(at.in(0), at.in(0), squares); }, squares);
    const V rstd = this->rstd_of(row.sum(squares));
    row.write([&](auto& at) {
      at.put(0, at.in(0) * rstd * at.column(0) * Norm<Math>::silu_of(at.in(1)));
    });
  }
};

/// With n the normalized row and g = dy silu(gate) weight: dx = rstd (g - n mean(g n)).
template <class Math>
struct Gradients : Norm<Math> {
  using V = typename Math::Value;
  using Norm<Math>::Norm;
  static constexpr int INPUTS = 3;       // dy, x, gate
  static constexpr int OUTPUTS = 2;      // dx, dgate
  static constexpr int COLUMN_SUMS = 1;  // dweight

  template <class Row>
  FLBENCH_INLINE void operator()(Row& row) const {
    V squares = 0;
    V dot = 0;
    row.each(
        [&](const auto& at) {
          squares = Math::fma(at.in(1), at.in(1), squares);
          dot = Math::fma(at.in(0) * Norm<Math>::silu_of(at.in(2)) * at.column(0), at.in(1), dot);
        },
        squares, dot);
    const Pair<V> sums = row.sum(squares, dot);
    const V rstd = this->rstd_of(sums.first);
    const V slope = sums.second * rstd * -this->inverse_width;
    row.write([&](auto& at) {
      const V normalized = at.in(1) * rstd;
      const V dweighted = at.in(0) * Norm<Math>::silu_of(at.in(2));
      at.put(0, Math::fma(normalized, slope, dweighted * at.column(0)) * rstd);
      const V dsilu_and_gate[] = {at.in(0) * normalized * at.column(0), at.in(2)};
      V dgate;
      silu::Backward<Math>{}(dsilu_and_gate, &dgate);
      at.put(1, dgate);
      at.add(0, dweighted * normalized);
    });
  }
};

/// The terms of dx cancel, so its sigmoid takes f32's exp2 whatever the output type. BITS stays
/// that of T, which spares a 16-bit type the correction of the sigmoid's last bits.
template <template <class> class Math, class T>
struct GradientMath : Math<float> {
  static constexpr int BITS = Math<T>::BITS;
};

template <class Math>
struct Backward;
template <template <class> class Math, class T>
struct Backward<Math<T>> : Gradients<GradientMath<Math, T>> {
  using Gradients<GradientMath<Math, T>>::Gradients;
};

namespace {

FLBENCH_ROW_KERNEL("gated_rms_norm", Forward);
FLBENCH_ROW_KERNEL("gated_rms_norm_backward", Backward);
FLBENCH_F32_PARAMETERS_KERNEL("gated_rms_norm", Forward);
FLBENCH_F32_PARAMETERS_KERNEL("gated_rms_norm_backward", Backward);

}  // namespace
}  // namespace flbench::gated_rms_norm
