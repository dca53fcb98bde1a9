// SPDX-License-Identifier: Apache-2.0
// Every GEMM, as its kernels see it:
//
//   out = activation(alpha row_scale column_scale (a b) + beta addend)
//
// Inputs: a [batch, m, k], b [batch, k, n], up (shaped as b), addend [batch, m, n], row_scales [m],
// column_scales [n] and ends [groups]. All but the first two may be absent, and all but `ends` have
// any strides. The output is contiguous, and the addend has its type. The scales are f32.
// Scalars: alpha, beta, activation, and whether f32 operands may be rounded to TF32.
//
// The training forwards of the fused operators have more outputs, shaped as the first: what goes
// into the activation, and then a up.
#pragma once

#include <cstring>

#include "flbench/kernel.h"

namespace flbench::matmul {

enum class Activation : int32_t {
  None,
  Gelu,
  GeluTanh,
  Swiglu,  ///< silu(a b) (a up)
};

/// With so few rows of a and elements of b, a GEMM's time is mostly its launch.
constexpr int64_t FEWEST_ROWS = 8;
constexpr int64_t SMALL_WEIGHT = 3 << 19;

/// An fp8 number with four bits of exponent, three of fraction, and no infinity.
struct E4m3 {
  FLBENCH_HOST_DEVICE explicit operator float() const {
    // Placed in a float's lowest exponents, subnormal numbers come out right too.
    const uint32_t wide =
        (bits & 0x7fU) == 0x7fU ? 0x7fc00000U : (bits & 0x80U) << 24U | (bits & 0x7fU) << 20U;
    float value;
    memcpy(&value, &wide, sizeof(value));
    return value * 0x1p120F;
  }

  uint8_t bits;
};

/// a or b. Its `lines` are a's rows or b's columns.
struct Factor {
  template <class T>
  FLBENCH_HOST_DEVICE const T* at(int64_t batch, int64_t line, int64_t k) const {
    return static_cast<const T*>(data) + batch * batch_stride + line * line_stride + k * k_stride;
  }

  const void* data;
  int64_t batch_stride, line_stride, k_stride;
};

struct Product {
  enum Input { A, B, UP, ADDEND, ROW_SCALES, COLUMN_SCALES, ENDS };

  explicit Product(const KernelCall& call)
      : a(factor(call.inputs[A], 1)),
        b(factor(call.inputs[B], 2)),
        up(factor(call.inputs[UP], 2)),
        batches(call.outputs[0].sizes[0]),
        m(call.outputs[0].sizes[1]),
        n(call.outputs[0].sizes[2]),
        k(call.inputs[A].sizes[2]),
        groups(call.inputs[B].sizes[0]),
        ends(call.inputs[ENDS].as<int32_t>()),
        out(call.outputs[0].data),
        saved{call.output_count > 1 ? call.outputs[1].data : nullptr,
              call.output_count > 2 ? call.outputs[2].data : nullptr},
        addend(call.inputs[ADDEND].data),
        addend_strides{call.inputs[ADDEND].strides[0], call.inputs[ADDEND].strides[1],
                       call.inputs[ADDEND].strides[2]},
        row_scales(call.inputs[ROW_SCALES].as<float>()),
        column_scales(call.inputs[COLUMN_SCALES].as<float>()),
        row_scale_stride(call.inputs[ROW_SCALES].strides[0]),
        column_scale_stride(call.inputs[COLUMN_SCALES].strides[0]),
        alpha(static_cast<float>(call.scalars[0].real)),
        beta(static_cast<float>(call.scalars[1].real)),
        activation(static_cast<Activation>(call.scalars[2].integer)),
        allows_tf32(call.scalars[3].integer != 0) {}

  FLBENCH_HOST_DEVICE bool is_gated() const { return activation == Activation::Swiglu; }

  /// Whether the results are the accumulators themselves.
  FLBENCH_HOST_DEVICE bool is_plain() const {
    return addend == nullptr && row_scales == nullptr && alpha == 1 &&
           activation == Activation::None;
  }

  FLBENCH_HOST_DEVICE float row_scale(int64_t row) const {
    return row_scales == nullptr ? alpha : alpha * row_scales[row * row_scale_stride];
  }
  FLBENCH_HOST_DEVICE float column_scale(int64_t column) const {
    return column_scales == nullptr ? 1 : column_scales[column * column_scale_stride];
  }

  template <class Out>
  FLBENCH_HOST_DEVICE const Out* addend_row(int64_t batch, int64_t row) const {
    return static_cast<const Out*>(addend) + batch * addend_strides[0] + row * addend_strides[1];
  }

  /// What goes into the activation.
  template <class Out>
  FLBENCH_HOST_DEVICE float affine(float sum, int64_t batch, int64_t row, int64_t column) const {
    sum *= row_scale(row) * column_scale(column);
    return addend == nullptr
               ? sum
               : sum + beta * float(addend_row<Out>(batch, row)[column * addend_strides[2]]);
  }

  template <class Out>
  FLBENCH_HOST_DEVICE Out* out_row(int64_t batch, int64_t row) const {
    return row_of<Out>(out, batch, row);
  }

  /// In `out` or one of `saved`.
  template <class Out>
  FLBENCH_HOST_DEVICE Out* row_of(void* output, int64_t batch, int64_t row) const {
    return static_cast<Out*>(output) + (batch * m + row) * n;
  }

  Factor a, b, up;
  int64_t batches, m, n, k;
  int64_t groups;  ///< b's batch.
  /// If present, there is one batch, and b's group g is for the rows from ends[g - 1] to ends[g].
  /// Later rows may be left as they are.
  const int32_t* ends;
  void* out;
  void* saved[2];  ///< Null, except in a training forward.
  const void* addend;
  int64_t addend_strides[3];
  const float *row_scales, *column_scales;
  int64_t row_scale_stride, column_scale_stride;
  float alpha, beta;
  Activation activation;
  bool allows_tf32;

 private:
  static Factor factor(const TensorView& view, int lines) {
    return {view.data, view.strides[0], view.strides[lines], view.strides[3 - lines]};
  }
};

/// Calls `body(TypeTag<In>{}, TypeTag<Out>{})`. The inputs are fp8, or have the output's type.
template <class F16, class BF16, class Body>
KernelResult dispatch_types(const KernelCall& call, Body body) {
  return dispatch_float<F16, BF16>(call.outputs[0].dtype, [&](auto out) {
    return call.inputs[0].dtype == DType::F8E4M3 ? body(TypeTag<E4m3>{}, out) : body(out, out);
  });
}

}  // namespace flbench::matmul
