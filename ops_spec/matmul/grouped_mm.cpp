// SPDX-License-Identifier: Apache-2.0
// grouped_mm: each expert's tokens times its own matrix. `offs` holds where each one's rows end.
//
// Kernels see the form that ops_spec/matmul/kernel_operands.h describes.
#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/cat.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/matmul/gemm.h"
#include "ops_spec/matmul/grouped_gradients.h"
#include "ops_spec/matmul/stock_grouped_mm.h"

namespace flbench::spec::of_grouped_mm {
namespace {

enum { TOKENS, WEIGHTS, ENDS };

class GroupedMm final : public GemmPrimitive {
 public:
  GroupedMm()
      : GemmPrimitive({"grouped_mm",
                       "(Tensor mat_a, Tensor mat_b, Tensor offs) -> Tensor",
                       {},
                       Derivative{&grouped_mm_backward(),
                                  {{Source::Gradient, 0},
                                   {Source::Argument, TOKENS},
                                   {Source::Argument, WEIGHTS},
                                   {Source::Argument, ENDS},
                                   {Source::Wanted}},
                                  {TOKENS, WEIGHTS}}}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_one_float_type(args[TOKENS].toTensor(), {args[WEIGHTS].toTensor()});
  }

  Tensors allocate(Args args) const override {
    check(args);
    const at::Tensor& x = args[TOKENS].toTensor();
    return {new_tensor({x.sym_size(0), args[WEIGHTS].toTensor().sym_size(2)}, x.options())};
  }

  Terms terms(Args args) const override {
    check(args);
    return {.a = args[TOKENS].toTensor().unsqueeze(0),
            .b = args[WEIGHTS].toTensor(),
            .ends = args[ENDS].toTensor()};
  }

  /// PyTorch's grouped kernel where it has one. Otherwise a loop, which waits to read the offsets.
  Tensors stock(Args args) const override {
    check(args);
    const at::Tensor& x = args[TOKENS].toTensor();
    const at::Tensor& weights = args[WEIGHTS].toTensor();
    if (const at::Tensor ends = args[ENDS].toTensor().contiguous();
        suits_stock_grouped_mm(x, weights, ends))
      return {at::_grouped_mm(x, weights, ends)};
    std::vector<at::Tensor> parts = split_at_ends(x, args[ENDS].toTensor());
    const std::vector<at::Tensor> each = weights.unbind();
    for (size_t g = 0; g < each.size(); ++g) parts[g] = parts[g].mm(each[g]);
    parts.back() = x.new_zeros({parts.back().size(0), weights.size(2)});
    return {at::cat(parts)};
  }

  /// The harness shuffles every input.
  void recompute_saved(Stack& args) const override {
    args[ENDS] = std::get<0>(args[ENDS].toTensor().sort());
  }

  std::optional<RowSlicing> row_slicing(Args /*args*/) const override {
    return RowSlicing{{TOKENS}, 0, 1};
  }

 private:
  bool is_ahead_on_hopper(Args /*args*/) const override { return true; }

  static void check(Args args) {
    const at::Tensor& x = args[TOKENS].toTensor();
    const at::Tensor& weights = args[WEIGHTS].toTensor();
    const at::Tensor& ends = args[ENDS].toTensor();
    TORCH_CHECK(x.dim() == 2 && weights.dim() == 3 && x.sym_size(1) == weights.sym_size(1) &&
                    weights.sym_size(0) > 0,
                "grouped_mm: the shapes are ", x.sym_sizes(), " and ", weights.sym_sizes(),
                "; give [tokens, k] and [experts, k, n], with at least one expert");
    TORCH_CHECK(
        ends.scalar_type() == at::kInt && ends.sym_sizes() == weights.sym_sizes().slice(0, 1),
        "grouped_mm: offs is ", ends.scalar_type(), " ", ends.sym_sizes(),
        "; give an int32 for each of ", weights.sym_size(0), " experts");
    if (ends.is_cpu() && !ends.key_set().has(c10::DispatchKey::Python))
      checked_ends(ends, x.size(0));
  }
};

/// The loads are uneven: they lie between cuts that are drawn at random. m counts all the tokens.
Stack arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const int64_t experts = s.batch.empty() ? 3 : std::max<int64_t>(1, s.batches);
  const at::Tensor cuts = make.integers({experts - 1}, s.m + 1);
  const at::Tensor ends = at::cat({std::get<0>(cuts.sort()), cuts.new_full({1}, s.m)}).to(at::kInt);
  const at::Tensor x = make_operand(problem, make, {s.m, s.k}, true);
  const at::Tensor weights = make_operand(problem, make, {experts, s.k, s.n}, false);
  if (!problem.is_backward()) return {x, weights, ends};
  return {make.laid_out(make.normal({s.m, s.n})), x, weights, ends, c10::List<bool>({true, true})};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "a GEMM for each expert, on experts x all tokens x n x k",
    .forward = &define<GroupedMm>(),
    .backward = &grouped_mm_backward(),
    .options = {{"factors", "nt", transposition_option().choices}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"8x256x256x128"}),
    // OLMoE's experts, for 2048 tokens that choose eight each.
    .standard_gpu_cases = cases_of({"64x16384x1024x2048"}, {{"dtype", "bf16"}}),
    .edge_cases = gemm_edge_cases() + cases_of({"1x9x8x8", "40x30x72x64", "5x600x136x72"}) +
                  cases_of({"5x600x136x72", "5x131x67x35"}, {{"factors", "nn"}}),
    .gpu_edge_cases = cases_of({"64x9001x1032x264", "300x5000x264x136"}) +
                      cases_of({"7x3000x520x328"}, {{"factors", "tn"}}),
    .case_of = gemm_case,
});

}  // namespace
}  // namespace flbench::spec::of_grouped_mm
