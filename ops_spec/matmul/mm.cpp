// SPDX-License-Identifier: Apache-2.0
// mm and addmm: beta self + alpha (mat1 mat2), of two matrices.
// bmm: the same for each of a batch.
//
// Kernels see the form that ops_spec/matmul/kernel_operands.h describes.
#include <ATen/ExpandUtils.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/matmul/gradients.h"

namespace flbench::spec::of_mm {
namespace {

/// PyTorch's own operator then says what is wrong.
const char* unless_gemm_operands(const at::Tensor& a, const at::Tensor& b, int64_t rank) {
  const bool agree = a.dim() == rank && b.dim() == rank && a.sym_size(-1) == b.sym_size(-2) &&
                     (rank == 2 || a.sym_size(0) == b.sym_size(0));
  return agree ? unless_one_float_type(a, {b}) : "the factors' shapes do not agree";
}

at::Tensor new_result(const at::Tensor& a, const at::Tensor& b) {
  c10::SymDimVector sizes(a.sym_sizes());
  sizes.back() = b.sym_size(-1);
  return new_tensor(sizes, a.options());
}

template <int RANK>
struct PlainGradients final : GemmGradients {
  PlainGradients()
      : GemmGradients({RANK == 2 ? "mm_backward" : "bmm_backward",
                       "(Tensor grad_output, Tensor self, Tensor mat2, bool[2] output_mask) -> "
                       "(Tensor, Tensor)"},
                      {}) {}
};

const Primitive& MM_BACKWARD = define<PlainGradients<2>>();
const Primitive& BMM_BACKWARD = define<PlainGradients<3>>();

template <int RANK>
class Plain final : public GemmPrimitive {
 public:
  Plain()
      : GemmPrimitive({RANK == 2 ? "mm" : "bmm",
                       "(Tensor self, Tensor mat2) -> Tensor",
                       {RANK == 2 ? "mm" : "bmm", "out"},
                       Derivative{RANK == 2 ? &MM_BACKWARD : &BMM_BACKWARD,
                                  {{Source::Gradient, 0},
                                   {Source::Multiplier, 0, 1},
                                   {Source::Multiplier, 1, 0},
                                   {Source::Wanted}},
                                  {0, 1}}}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_gemm_operands(args[0].toTensor(), args[1].toTensor(), RANK);
  }

  Tensors allocate(Args args) const override {
    return {new_result(args[0].toTensor(), args[1].toTensor())};
  }

  Terms terms(Args args) const override {
    if (RANK == 3) return {args[0].toTensor(), args[1].toTensor()};
    return {args[0].toTensor().unsqueeze(0), args[1].toTensor().unsqueeze(0)};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return by_rows(args, RANK == 2 ? std::vector<size_t>{0} : std::vector<size_t>{0, 1}, 1);
  }
};

class AddmmGradients final : public GemmGradients {
 public:
  AddmmGradients()
      : GemmGradients({"addmm_backward",
                       "(Tensor grad_output, Tensor mat1, Tensor mat2, Tensor self, Scalar "
                       "beta, Scalar alpha, "
                       "bool[3] output_mask) -> (Tensor, Tensor, Tensor)"},
                      {.has_addend = true}) {}

 private:
  double beta(Args args) const override { return args[ADDEND + 1].toScalar().toDouble(); }
  double alpha(Args args) const override { return args[ADDEND + 2].toScalar().toDouble(); }
};

const Primitive& ADDMM_BACKWARD = define<AddmmGradients>();

class Addmm final : public GemmPrimitive {
 public:
  enum { SELF, MAT1, MAT2, BETA, ALPHA };

  Addmm()
      : GemmPrimitive(
            {"addmm",
             "(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
             {"addmm", "out"},
             Derivative{&ADDMM_BACKWARD,
                        {{Source::Gradient, 0},
                         {Source::Multiplier, MAT1, MAT2},
                         {Source::Multiplier, MAT2, MAT1},
                         {Source::ShapeOfArgument, SELF},
                         {Source::Argument, BETA},
                         {Source::Argument, ALPHA},
                         {Source::Wanted}},
                        {MAT1, MAT2, SELF}}}) {}

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& a = args[MAT1].toTensor();
    const at::Tensor& b = args[MAT2].toTensor();
    if (const char* reason = unless_gemm_operands(a, b, 2)) return reason;
    const c10::SymDimVector sizes = {a.sym_size(0), b.sym_size(1)};
    if (!at::is_expandable_to(args[SELF].toTensor().sym_sizes(), sizes))
      return "the addend does not broadcast to the product";
    if (args[BETA].isComplexDouble() || args[ALPHA].isComplexDouble()) return "a scalar is complex";
    if (args[ALPHA].toScalar().toDouble() == 0) return "alpha is 0, so there is no product";
    return unless_one_float_type(a, {args[SELF].toTensor()});
  }

  Tensors allocate(Args args) const override {
    return {new_result(args[MAT1].toTensor(), args[MAT2].toTensor())};
  }

  /// With beta 0 the addend is not read, so that its NaNs do not spread.
  Terms terms(Args args) const override {
    const double beta = args[BETA].toScalar().toDouble();
    return {args[MAT1].toTensor().unsqueeze(0), args[MAT2].toTensor().unsqueeze(0),
            beta == 0 ? at::Tensor() : args[SELF].toTensor(), args[ALPHA].toScalar().toDouble(),
            beta};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const bool has_rows = args[SELF].toTensor().dim() == 2;
    return by_rows(args, has_rows ? std::vector<size_t>{MAT1, SELF} : std::vector<size_t>{MAT1}, 1);
  }
};

/// For two matrices, a batch is more rows.
template <int RANK>
Stack plain_arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const auto sizes = [&](int64_t rows, int64_t columns) {
    return RANK == 3 ? c10::DimVector{s.batches, rows, columns} : c10::DimVector{rows, columns};
  };
  const int64_t m = RANK == 3 ? s.m : s.batches * s.m;
  const at::Tensor a = make_operand(problem, make, sizes(m, s.k), true);
  const at::Tensor b = make_operand(problem, make, sizes(s.k, s.n), false);
  if (!problem.is_backward()) return {a, b};
  return {make.laid_out(make.normal(sizes(m, s.n))), a, b, c10::List<bool>({true, true})};
}

Stack addmm_arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  Stack all = plain_arguments<2>(problem, make);
  const at::Tensor addend = make.placed(
      problem.option("addend") == "row" ? make.normal(s.n) : make.normal({s.batches * s.m, s.n}));
  const bool is_scaled = problem.option("scalars") == "other";
  if (problem.is_backward()) all.pop_back();
  all.insert(problem.is_backward() ? all.end() : all.begin(), addend);
  all.insert(all.end(),
             {make.scalar(is_scaled ? -0.75 : 1, 1.5), make.scalar(is_scaled ? 0.375 : 1, -0.625)});
  if (problem.is_backward()) all.emplace_back(c10::List<bool>({true, true, true}));
  return all;
}

std::vector<Params> in_every_transposition(std::vector<Params> (*cases)(const Params&)) {
  std::vector<Params> all;
  for (const std::string& factors : transposition_option().choices)
    all = all + cases({{"factors", factors}});
  return all;
}

[[maybe_unused]] const bool ARE_DEFINED =
    define({.summary = "GEMM, on m x n x k",
            .forward = &define<Plain<2>>(),
            .backward = &MM_BACKWARD,
            .options = {transposition_option()},
            .arguments = plain_arguments<2>,
            .standard_cpu_cases = cases_of({"256x256x256"}),
            .standard_gpu_cases =
                cases_of({"1024x1024x1024"}) + cases_of({"4096x4096x4096"}, {{"dtype", "bf16"}}),
            .edge_cases = in_every_transposition(gemm_edge_cases) +
                          cases_of({"300x530x270"}, {{"dtype", "f32"}}),
            .gpu_edge_cases = in_every_transposition(gpu_gemm_edge_cases),
            .case_of = gemm_case,
            .is_captured_on_request = true}) &&
    define({.summary = "GEMM with an addend, on m x n x k",
            .forward = &define<Addmm>(),
            .backward = &ADDMM_BACKWARD,
            .options = {transposition_option(),
                        {"addend", "row", {"row", "matrix"}},
                        {"scalars", "one", {"one", "other"}}},
            .arguments = addmm_arguments,
            .standard_cpu_cases = cases_of({"256x256x256"}),
            // GPT-2's first feed-forward layer.
            .standard_gpu_cases = cases_of({"4096x3072x768"}),
            .edge_cases = gemm_edge_cases({{"scalars", "other"}}) +
                          gemm_edge_cases({{"addend", "matrix"}, {"factors", "nt"}}),
            .gpu_edge_cases = gpu_gemm_edge_cases({{"addend", "matrix"}, {"scalars", "other"}}),
            .case_of = gemm_case,
            .is_captured_on_request = true}) &&
    define({.summary = "a batch of GEMMs, on batch x m x n x k",
            .forward = &define<Plain<3>>(),
            .backward = &BMM_BACKWARD,
            .options = {transposition_option()},
            .arguments = plain_arguments<3>,
            .standard_cpu_cases = cases_of({"8x128x128x64"}),
            .standard_gpu_cases = cases_of({"32x1024x1024x128"}),
            .edge_cases = in_every_transposition([](const Params& options) {
              return cases_of({"0x4x4x4", "3x1x8x8", "3x136x72x80", "5x33x17x9"}, options);
            }),
            .gpu_edge_cases = cases_of({"70000x8x8x8", "37x392x264x136"}),
            .case_of = gemm_case,
            .is_captured_on_request = true});

}  // namespace
}  // namespace flbench::spec::of_mm
