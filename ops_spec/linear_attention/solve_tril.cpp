// SPDX-License-Identifier: Apache-2.0
// solve_tril: the inverse of I + A, for each chunk of C tokens and each head of [batch, tokens,
// heads, C]. Only what lies below a chunk's diagonal is used.
//
// Kernels see contiguous tensors that are aligned to 16 bytes. C is 16, 32 or 64. The offsets are
// as ops_spec/linear_attention/kernel_operands.h has them, and the output has a float type of its
// own.
//   solve_tril   inputs A, offsets   output the inverse
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <c10/util/accumulate.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/linear_attention/kernel_operands.h"
#include "ops_spec/linear_attention/packing.h"

namespace flbench::spec::of_solve_tril {
namespace {

namespace packing = of_linear_attention;

enum { A, OFFSETS, DTYPE };

/// Gives `compute` the strictly lower chunks as [batch, chunks, heads, C, C].
template <class Compute>
at::Tensor by_chunk(Args args, at::ScalarType dtype, Compute compute) {
  const at::Tensor all = args[A].toTensor().to(dtype);
  const int64_t size = all.size(3);
  const auto padded = [](const at::Tensor& rows, int64_t count) {
    return at::constant_pad_nd(rows, {0, 0, 0, 0, 0, count - rows.size(1)});
  };
  const std::vector<int64_t> offsets = args[OFFSETS].isNone()
                                           ? std::vector<int64_t>{0, all.size(1)}
                                           : read_cu_seqlens(args[OFFSETS].toTensor(), all.size(1));
  std::vector<at::Tensor> parts;
  for (size_t n = 0; n + 1 < offsets.size(); ++n) {
    const int64_t count = offsets[n + 1] - offsets[n];
    const int64_t chunks = (count + size - 1) / size;
    at::Tensor rows = all.narrow(1, offsets[n], count);
    if (count % size != 0) rows = padded(rows, chunks * size);
    const at::Tensor found = compute(rows.unflatten(1, {chunks, size}).transpose(2, 3).tril(-1));
    parts.push_back(found.transpose(2, 3).flatten(1, 2).narrow(1, 0, count));
  }
  return args[OFFSETS].isNone() ? parts[0] : padded(at::cat(parts, 1), all.size(1));
}

at::Tensor inverted(const at::Tensor& lower) {
  return at::linalg_solve_triangular(lower, lower.new_ones({lower.size(-1)}).diag_embed(),
                                     /*upper=*/false, true, true);
}

class SolveTril final : public Primitive {
 public:
  SolveTril()
      : Primitive(
            {"solve_tril",
             "(Tensor A, Tensor? cu_seqlens=None, ScalarType? output_dtype=None) -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& a = args[A].toTensor();
    TORCH_CHECK_VALUE(
        a.dim() == 4 && (a.sym_size(3) == 16 || a.sym_size(3) == 32 || a.sym_size(3) == 64),
        "solve_tril: A is ", a.sym_sizes(), "; give [batch, tokens, heads, 16 or 32 or 64]");
    TORCH_CHECK_VALUE(a.is_floating_point() && at::isFloatingType(result_type(args)),
                      "solve_tril: A is ", a.dtype(), " and output_dtype is ", result_type(args),
                      "; give floating types");
    check_cu_seqlens("solve_tril", tensor_or_none(args[OFFSETS]), a);
    if (a.sym_size(1) >= linear_attention::MAX_STEPS) return "it has 2^30 tokens or more";
    const at::ScalarType type = result_type(args);
    if (type != at::kFloat && type != at::kHalf && type != at::kBFloat16)
      return "the result is not f32, f16 or bf16";
    return unless_one_float_type(a);
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& a = args[A].toTensor();
    return {new_tensor(a.sym_sizes(), a.options().dtype(result_type(args)))};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return {{aligned_operand(args[A].toTensor()),
             packing::packing_operand(tensor_or_none(args[OFFSETS]), outputs[0].size(1), outputs)},
            {as_is(outputs[0])}};
  }

  Tensors stock(Args args) const override {
    const at::Tensor& a = args[A].toTensor();
    unsupported_reason(args);
    if (a.is_meta()) return allocate(args);
    const at::ScalarType wide = at::promote_types(a.scalar_type(), at::kFloat);
    return {by_chunk(args, wide, inverted).to(result_type(args)).contiguous()};
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor spread = by_chunk(args, at::kDouble, [](const at::Tensor& lower) {
      const at::Tensor inverse = inverted(lower).abs();
      return inverse.matmul(lower.abs()).matmul(inverse);
    });
    return {{by_chunk(args, at::kDouble, inverted), spread * summing_error(spread.size(3))}};
  }

  std::vector<int64_t> coupled_dims(Args /*args*/) const override { return {1, 3}; }

  void recompute_saved(Stack& args) const override { packing::restore_order(args[OFFSETS]); }

  /// Half of A is never needed.
  Work work(Args args) const override {
    const at::Tensor& a = args[A].toTensor();
    const auto count = static_cast<double>(a.numel());
    return {static_cast<double>(a.nbytes()) / 2 +
                count * static_cast<double>(c10::elementSize(result_type(args))),
            count * static_cast<double>(a.size(3)) / 3};
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }

 private:
  static at::ScalarType result_type(Args args) {
    return args[DTYPE].isNone() ? args[A].toTensor().scalar_type() : args[DTYPE].toScalarType();
  }
};

/// A shape that A cannot have is taken as tokens by a width, which is cut into heads.
Stack arguments(const Problem& problem, InputMaker& make) {
  std::vector<int64_t> sizes = problem.shape();
  const int64_t size = sizes.back() >= 64 ? 64 : sizes.back() >= 32 ? 32 : 16;
  if (sizes.size() != 4 || sizes.back() != size) {
    sizes = {1, c10::multiply_integers(sizes.begin(), sizes.end() - 1),
             (sizes.back() + size - 1) / size, size};
  }
  const at::Tensor noise = make.normal(sizes);
  const at::Tensor a =
      make.laid_out(problem.option("keys") == "repeated" ? noise / 128 + 0.9 : noise / 10);
  return {a, packing::uneven_offsets(problem.integer_option("sequences"), a),
          problem.option("output") == "f32" ? at::kFloat : problem.dtype()};
}

std::optional<Params> solve_tril_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  if (!params) return params;
  (*params)["sequences"] = std::to_string(packed_sequences(call));
  (*params)["output"] = call.text("output_dtype", "f32") == "f32" ? "f32" : "same";
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "the inverse of each unit lower triangular chunk, on batch x tokens x heads x chunk",
    .forward = &define<SolveTril>(),
    .backward = nullptr,
    .options = {{"sequences", "0", {}},
                {"keys", "random", {"random", "repeated"}},
                {"output", "f32", {"f32", "same"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"1x1024x8x64"}),
    .standard_gpu_cases = cases_of({"4x4096x32x64"}, {{"dtype", "f32"}}),
    .edge_cases = cases_of({"2x131x3x16", "2x131x3x32", "2x131x3x64"}, {{"output", "same"}}) +
                  cases_of({"1x300x3x16", "1x300x1x32", "1x300x2x64"}, {{"sequences", "6"}}) +
                  cases_of({"1x128x2x64"}, {{"keys", "repeated"}}),
    .value_cases = {{{"keys", "repeated"}}},
    .case_of = solve_tril_case,
    .implied_arguments = {"output_dtype"},
});

}  // namespace
}  // namespace flbench::spec::of_solve_tril
