// SPDX-License-Identifier: Apache-2.0
// The parts that a GPU has kernels for, so that the host need not wait to read the offsets:
//   grouped_mm_backward:weights     a batched GEMM's operands, and then the ends of each batch's K
//   grouped_mm_backward:zero_rest   input: the ends       output: the tokens' gradient
#include "ops_spec/matmul/grouped_gradients.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/launch.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/matmul/gradients.h"
#include "ops_spec/matmul/stock_grouped_mm.h"

namespace flbench::spec {
namespace {

class GroupedGradients final : public ComposedGradients {
 public:
  enum { GRADIENT, TOKENS, WEIGHTS, ENDS, MASK };

  GroupedGradients()
      : ComposedGradients({"grouped_mm_backward",
                           "(Tensor grad_output, Tensor mat_a, Tensor mat_b, Tensor offs, bool[2] "
                           "output_mask) -> (Tensor, Tensor)"}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_one_float_type(args[GRADIENT].toTensor(),
                                 {args[TOKENS].toTensor(), args[WEIGHTS].toTensor()});
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& x = args[TOKENS].toTensor();
    return {is_wanted(args, TOKENS) ? new_tensor(x.sym_sizes(), x.options()) : at::Tensor(),
            is_wanted(args, WEIGHTS) ? as_given(args, new_stored_gradient(args)) : at::Tensor()};
  }

  Tensors by_variant(std::string_view variant, Args args) const override {
    // Stock waits for the offsets, so `auto` takes our kernels wherever there are any.
    const std::string_view of_parts = variant == routing::AUTO ? routing::OPTIMIZED : variant;
    const at::Tensor& ends = args[ENDS].toTensor();
    Tensors results(2);
    if (is_wanted(args, TOKENS)) {
      const Stack call = {args[GRADIENT], args[WEIGHTS].toTensor().mT(), ends};
      const at::Tensor& dx = results[0] = primitive_named("grouped_mm").run(variant, call)[0];
      if (dx.numel() > 0 && !try_launch_named("grouped_mm_backward:zero_rest", of_parts,
                                              {{as_vector(ends)}, {as_is(dx)}}))
        split_at_ends(dx, ends).back().zero_();
    }
    if (!is_wanted(args, WEIGHTS)) return results;
    const auto [left, right] = factors(args);
    at::Tensor stored = new_stored_gradient(args);
    if (stored.numel() > 0 && !try_launch_named("grouped_mm_backward:weights", of_parts,
                                                ragged_operands(left, right, ends, stored))) {
      stored = by_expert(args, [&](const at::Tensor& a, const at::Tensor& b) {
        return primitive_named("mm").run(variant, Stack{a, b})[0];
      });
    }
    results[1] = as_given(args, stored);
    return results;
  }

  /// PyTorch's grouped kernel where it has one, and otherwise a loop.
  Tensors stock(Args args) const override {
    Tensors results(2);
    const at::Tensor& x = args[TOKENS].toTensor();
    const at::Tensor& ends = args[ENDS].toTensor();
    const at::Tensor gradient = args[GRADIENT].toTensor().contiguous();
    const at::Tensor transposed = args[WEIGHTS].toTensor().mT();
    if (!suits_stock_grouped_mm(x, args[WEIGHTS].toTensor(), ends) ||
        !suits_stock_grouped_mm(gradient, transposed, ends)) {
      const auto mm = [](const at::Tensor& a, const at::Tensor& b) { return a.mm(b); };
      if (is_wanted(args, TOKENS)) results[0] = by_rows(args, mm);
      if (is_wanted(args, WEIGHTS)) results[1] = as_given(args, by_expert(args, mm));
      return results;
    }
    if (is_wanted(args, WEIGHTS)) {
      const auto [left, right] = factors(args);
      results[1] = as_given(args, at::_grouped_mm(left.contiguous().t(), right.contiguous(), ends));
    }
    if (is_wanted(args, TOKENS)) {
      results[0] = at::_grouped_mm(gradient, transposed, ends);
      // It leaves these rows unwritten. Waiting for the offset costs less than a masked pass.
      results[0].slice(0, ends[-1].item<int>()).zero_();
    }
    return results;
  }

  /// The harness shuffles every input.
  void recompute_saved(Stack& args) const override {
    args[ENDS] = std::get<0>(args[ENDS].toTensor().sort());
  }

  std::vector<Reference> reference(Args args) const override {
    const auto exact = [](at::Tensor Reference::* part) {
      return [=](const at::Tensor& a, const at::Tensor& b) {
        return exact_gemm(a, b, a.size(1)).*part;
      };
    };
    return {{by_rows(args, exact(&Reference::value)), by_rows(args, exact(&Reference::slack))},
            {as_given(args, by_expert(args, exact(&Reference::value))),
             as_given(args, by_expert(args, exact(&Reference::slack)))}};
  }

  std::optional<RowSlicing> row_slicing(Args /*args*/) const override {
    return RowSlicing{{GRADIENT}, 0, 1};
  }

  Work work(Args args) const override {
    const at::Tensor& gradient = args[GRADIENT].toTensor();
    const at::Tensor& x = args[TOKENS].toTensor();
    return {static_cast<double>(gradient.nbytes() +
                                2 * (x.nbytes() + args[WEIGHTS].toTensor().nbytes())),
            4 * static_cast<double>(gradient.numel()) * static_cast<double>(x.size(1)),
            x.scalar_type()};
  }

 private:
  static bool is_wanted(Args args, size_t place) {
    return args[MASK].toListRef()[place - TOKENS].toBool();
  }

  /// The weights' gradient is stored as the weights are, so that autograd need not copy it.
  static bool is_transposed(Args args) {
    const at::Tensor& weights = args[WEIGHTS].toTensor();
    return weights.sym_stride(1) == 1 && weights.sym_stride(2) != 1;
  }

  static at::Tensor as_given(Args args, const at::Tensor& stored) {
    return is_transposed(args) ? stored.mT() : stored;
  }

  static at::Tensor new_stored_gradient(Args args) {
    const at::Tensor like = as_given(args, args[WEIGHTS].toTensor());
    return new_tensor(like.sym_sizes(), like.options());
  }

  /// Both have a row for each token. The stored gradient is the first's transpose times the second.
  static std::pair<at::Tensor, at::Tensor> factors(Args args) {
    const at::Tensor& x = args[TOKENS].toTensor();
    const at::Tensor& gradient = args[GRADIENT].toTensor();
    return is_transposed(args) ? std::pair(gradient, x) : std::pair(x, gradient);
  }

  static Operands ragged_operands(const at::Tensor& left, const at::Tensor& right,
                                  const at::Tensor& ends, const at::Tensor& out) {
    Operands all = gemm_outputs({out}, out.sizes(), 1, 1, matmul::Activation::None);
    all.inputs = {as_is(left.contiguous().t().expand({out.size(0), -1, -1})),
                  as_is(right.contiguous().expand({out.size(0), -1, -1}))};
    all.inputs.resize(matmul::Product::ENDS + 1);
    all.inputs.push_back(as_vector(ends));
    return all;
  }

  template <class Gemm>
  static at::Tensor by_rows(Args args, Gemm gemm) {
    std::vector<at::Tensor> parts = split_at_ends(args[GRADIENT].toTensor(), args[ENDS].toTensor());
    const std::vector<at::Tensor> weights = args[WEIGHTS].toTensor().unbind();
    for (size_t g = 0; g < weights.size(); ++g) parts[g] = gemm(parts[g], weights[g].t());
    parts.back() = parts[0].new_zeros({parts.back().size(0), parts[0].size(1)});
    return at::cat(parts);
  }

  template <class Gemm>
  static at::Tensor by_expert(Args args, Gemm gemm) {
    const auto [left, right] = factors(args);
    std::vector<at::Tensor> parts = split_at_ends(left, args[ENDS].toTensor());
    const std::vector<at::Tensor> rights = split_at_ends(right, args[ENDS].toTensor());
    parts.pop_back();
    for (size_t g = 0; g < parts.size(); ++g) parts[g] = gemm(parts[g].t(), rights[g]);
    return at::stack(parts);
  }
};

}  // namespace

const Primitive& grouped_mm_backward() {
  static const Primitive& primitive = define<GroupedGradients>();
  return primitive;
}

std::vector<int64_t> checked_ends(const at::Tensor& ends, int64_t rows) {
  std::vector<int64_t> values = read_indices(ends);
  for (size_t g = 0; g < values.size(); ++g) {
    TORCH_CHECK(values[g] >= (g == 0 ? 0 : values[g - 1]) && values[g] <= rows,
                "grouped_mm: offset ", values[g],
                " is out of order or range; give a rising list from 0 to ", rows);
  }
  return values;
}

std::vector<at::Tensor> split_at_ends(const at::Tensor& tensor, const at::Tensor& ends) {
  std::vector<int64_t> counts;
  int64_t begin = 0;
  for (const int64_t end : checked_ends(ends, tensor.size(0)))
    counts.push_back(end - std::exchange(begin, end));
  counts.push_back(tensor.size(0) - begin);
  return tensor.split_with_sizes(counts);
}

}  // namespace flbench::spec
