// SPDX-License-Identifier: Apache-2.0
// scaled_mm: a GEMM of fp8 (e4m3) matrices, times f32 scales for the whole of each or for each
// row of the first and column of the second, plus a bias. A case's dtype is the result's.
//
// Kernels see the form that ops_spec/matmul/kernel_operands.h describes.
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_scaled_mm.h>

#include "backends/device/backing_device.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/matmul/gemm.h"

namespace flbench::spec::of_scaled_mm {
namespace {

enum { A, B, SCALE_A, SCALE_B, BIAS, OUT_DTYPE };

class ScaledMm final : public GemmPrimitive {
 public:
  ScaledMm()
      : GemmPrimitive({"scaled_mm",
                       "(Tensor mat_a, Tensor mat_b, Tensor scale_a, Tensor scale_b, Tensor? "
                       "bias=None, ScalarType out_dtype=bfloat16) -> Tensor"}) {}

  Tensors allocate(Args args) const override {
    check(args);
    const at::Tensor& a = args[A].toTensor();
    return {new_tensor({a.sym_size(0), args[B].toTensor().sym_size(1)},
                       a.options().dtype(args[OUT_DTYPE].toScalarType()))};
  }

  Terms terms(Args args) const override {
    check(args);
    return {.a = args[A].toTensor().unsqueeze(0),
            .b = args[B].toTensor().unsqueeze(0),
            .addend = tensor_or_none(args[BIAS]),
            .row_scales = args[SCALE_A].toTensor(),
            .column_scales = args[SCALE_B].toTensor()};
  }

  /// PyTorch's fp8 kernel where it has one, with its accurate accumulation. Otherwise in f32.
  Tensors stock(Args args) const override {
    const Terms t = terms(args);
    const at::ScalarType dtype = args[OUT_DTYPE].toScalarType();
    if (suits_fp8_kernel(t, dtype)) {
      return {at::_scaled_mm(args[A].toTensor(), args[B].toTensor(), t.row_scales, t.column_scales,
                             args[BIAS].toOptional<at::Tensor>(), std::nullopt, dtype)};
    }
    const at::Tensor scaled = t.a[0].to(at::kFloat).mm(t.b[0].to(at::kFloat)) *
                              t.row_scales.reshape({-1, 1}) * t.column_scales.flatten();
    return {(t.addend.defined() ? scaled + t.addend : scaled).to(dtype)};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const bool has_rows = args[SCALE_A].toTensor().dim() == 2;
    return by_rows(args, has_rows ? std::vector<size_t>{A, SCALE_A} : std::vector<size_t>{A}, 1);
  }

 private:
  static void check(Args args) {
    const at::Tensor& a = args[A].toTensor();
    const at::Tensor& b = args[B].toTensor();
    TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.sym_size(1) == b.sym_size(0),
                "scaled_mm: the shapes are ", a.sym_sizes(), " and ", b.sym_sizes(),
                "; give [m, k] and [k, n]");
    TORCH_CHECK(a.scalar_type() == at::kFloat8_e4m3fn && b.scalar_type() == at::kFloat8_e4m3fn,
                "scaled_mm: the factors are ", a.scalar_type(), " and ", b.scalar_type(),
                "; give torch.float8_e4m3fn");
    const auto check_scale = [&](size_t place, const c10::SymDimVector& each) {
      const at::Tensor& scale = args[place].toTensor();
      TORCH_CHECK(scale.scalar_type() == at::kFloat &&
                      (scale.sym_numel() == 1 || scale.sym_sizes() == c10::SymIntArrayRef(each)),
                  "scaled_mm: a scale is ", scale.scalar_type(), " ", scale.sym_sizes(),
                  "; give one float32, or ", c10::SymIntArrayRef(each), " of them");
    };
    check_scale(SCALE_A, {a.sym_size(0), 1});
    check_scale(SCALE_B, {1, b.sym_size(1)});
    const at::ScalarType dtype = args[OUT_DTYPE].toScalarType();
    TORCH_CHECK(dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16,
                "scaled_mm: the result cannot be ", dtype,
                "; ask for float32, float16 or bfloat16");
    const at::Tensor bias = tensor_or_none(args[BIAS]);
    TORCH_CHECK(!bias.defined() ||
                    (bias.scalar_type() == dtype && bias.sym_sizes() == b.sym_sizes().slice(1)),
                "scaled_mm: the bias is ", bias.scalar_type(), " ", bias.sym_sizes(), "; give ",
                b.sym_size(1), " of ", dtype);
  }

  static bool suits_fp8_kernel(const Terms& t, at::ScalarType dtype) {
    const auto is_plain = [](const at::Tensor& tensor) {
      return !tensor.defined() || (tensor.is_cuda() && tensor.numel() > 0 &&
                                   tensor.is_contiguous() && tensor.storage_offset() == 0 &&
                                   !(at::GradMode::is_enabled() && tensor.requires_grad()));
    };
    const bool is_whole = t.row_scales.numel() == 1 && t.column_scales.numel() == 1;
    const bool is_by_rows =
        t.row_scales.numel() > 1 && t.column_scales.numel() > 1 && dtype == at::kBFloat16;
    return std::ranges::all_of(Tensors{t.a, t.b.mT(), t.row_scales, t.column_scales, t.addend},
                               is_plain) &&
           t.b.size(1) % 16 == 0 && t.b.size(2) % 16 == 0 && (is_whole || is_by_rows) &&
           (!t.addend.defined() || dtype != at::kFloat) &&
           (device::device_info(t.a.device()).capabilities & HAS_TMA_SUPPORT) != 0;
  }
};

Stack arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const int64_t m = s.batches * s.m;
  const auto fp8 = [&](int64_t rows) { return make.normal({rows, s.k}).to(at::kFloat8_e4m3fn); };
  const bool is_by_rows = problem.option("scales") == "rows";
  const auto scale = [&](c10::IntArrayRef each) {
    return make.normal(is_by_rows ? each : c10::IntArrayRef())
        .to(at::kFloat)
        .square()
        .add(0.5)
        .mul(0.125);
  };
  return {make.laid_out(fp8(m)),
          make.placed(fp8(s.n)).t(),
          scale({m, 1}),
          scale({1, s.n}),
          problem.option("bias") == "yes" ? c10::IValue(make.normal(s.n)) : c10::IValue(),
          problem.dtype()};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "a GEMM of fp8 matrices, on m x n x k; the dtype is the result's",
    .forward = &define<ScaledMm>(),
    .backward = nullptr,
    .options = {{"scales", "whole", {"whole", "rows"}}, {"bias", "no", {"no", "yes"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"128x256x256"}),
    .standard_gpu_cases = cases_of({"4096x4096x4096"}, {{"dtype", "bf16"}}),
    .edge_cases = gemm_edge_cases() + cases_of({"1x16x16", "65x272x144", "131x67x48", "131x67x35"},
                                               {{"scales", "rows"}, {"bias", "yes"}}),
    .gpu_edge_cases = cases_of({"2312x4112x336", "64x4096x14336"}) +
                      cases_of({"1400x1040x1168"}, {{"scales", "rows"}}),
    .case_of = gemm_case,
});

}  // namespace
}  // namespace flbench::spec::of_scaled_mm
