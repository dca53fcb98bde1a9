// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/matmul/gradients.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/linear.h>

#include "backends/routing/kernel_table.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/common/rival.h"

namespace flbench::spec {
namespace {

constexpr std::string_view EACH_BY_AUTO = "optimized@auto";

bool add_rivals(const std::string& variant, const std::string& of_gemms) {
  for (const std::string op :
       {"mm_backward", "addmm_backward", "bmm_backward", "linear_backward", "linear_act_backward",
        "linear_swiglu_backward", "grouped_mm_backward"}) {
    register_rival(op, variant, "two_products", [op, of_gemms](Args args) {
      return static_cast<const ComposedGradients&>(primitive_named(op)).by_variant(of_gemms, args);
    });
  }
  return true;
}

[[maybe_unused]] const bool HAS_AUTO =
    add_rivals(std::string(EACH_BY_AUTO), std::string(routing::AUTO));

at::Tensor times(const at::Tensor& tensor, double factor) {
  return factor == 1 ? tensor : tensor * factor;
}

}  // namespace

bool add_gemm_gradients(const std::string& variant) {
  return add_rivals(variant, variant);
}

std::string_view ComposedGradients::untuned_variant(Args /*args*/) const {
  return EACH_BY_AUTO;
}

at::Tensor GemmGradients::addend(Args args) const {
  return form_.has_addend ? tensor_or_none(args[ADDEND]) : at::Tensor();
}

bool GemmGradients::is_wanted(Args args, size_t place) const {
  return args.back().toListRef()[place - FIRST].toBool() &&
         (place != ADDEND || addend(args).defined());
}

std::pair<at::Tensor, at::Tensor> GemmGradients::factors_for(Args args, size_t place) const {
  const at::Tensor& gradient = args[GRADIENT].toTensor();
  const at::Tensor& other = args[place == FIRST ? SECOND : FIRST].toTensor();
  if (form_.is_linear) {
    return place == FIRST ? std::pair(as_matrix(gradient), other)
                          : std::pair(as_matrix(gradient).t(), as_matrix(other));
  }
  return place == FIRST ? std::pair(gradient, other.mT()) : std::pair(other.mT(), gradient);
}

const char* GemmGradients::unsupported_reason(Args args) const {
  return unless_one_float_type(args[GRADIENT].toTensor(),
                               {args[FIRST].toTensor(), args[SECOND].toTensor()});
}

template <class Multiply>
Tensors GemmGradients::compute(Args args, Multiply multiply) const {
  Tensors results(form_.has_addend ? 3 : 2);
  for (const size_t place : {FIRST, SECOND}) {
    if (!is_wanted(args, place)) continue;
    const auto [left, right] = factors_for(args, place);
    results[place - FIRST] = multiply(left, right).view_symint(args[place].toTensor().sym_sizes());
  }
  if (form_.has_addend && is_wanted(args, ADDEND)) {
    const at::Tensor& gradient = args[GRADIENT].toTensor();
    const at::Tensor sum = times(gradient.sum_to_size_symint(addend(args).sym_sizes()), beta(args));
    // No result may be an argument.
    results[2] =
        sum.is_alias_of(gradient) ? sum.clone(at::MemoryFormat::Contiguous) : sum.contiguous();
  }
  return results;
}

Tensors GemmGradients::allocate(Args args) const {
  Tensors results(form_.has_addend ? 3 : 2);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_wanted(args, FIRST + i)) continue;
    results[i] =
        new_tensor(args[FIRST + i].toTensor().sym_sizes(), args[GRADIENT].toTensor().options());
  }
  return results;
}

Operands ComposedGradients::operands(Args /*args*/, const Tensors& /*outputs*/) const {
  TORCH_CHECK(false, name(), " takes no plain kernel; add a variant with register_rival");
}

Tensors GemmGradients::by_variant(std::string_view variant, Args args) const {
  const double scale = alpha(args);
  return compute(args, [&](const at::Tensor& left, const at::Tensor& right) {
    if (scale == 1)
      return primitive_named(left.dim() == 3 ? "bmm" : "mm").run(variant, Stack{left, right})[0];
    return primitive_named("addmm").run(variant,
                                        Stack{left.new_empty({1}), left, right, 0, scale})[0];
  });
}

Tensors GemmGradients::stock(Args args) const {
  return compute(args, [&](const at::Tensor& left, const at::Tensor& right) {
    return times(left.matmul(right), alpha(args));
  });
}

std::optional<Tape> GemmGradients::record_stock(Args args) const {
  const at::Tensor first = leaf(args[FIRST]);
  const at::Tensor second = leaf(args[SECOND]);
  Tensors seeds = {args[GRADIENT].toTensor()};
  if (!form_.has_addend) return Tape{{first.matmul(second)}, seeds, {first, second}};
  const at::Tensor added = leaf(args[ADDEND]);
  // Autograd hands such an addend the seed itself, and no result may be an argument.
  if (added.defined() && added.numel() == seeds[0].numel()) seeds[0] = seeds[0].clone();
  const at::Tensor result = form_.is_linear
                                ? at::linear(first, second, added)
                                : at::addmm(added, first, second, beta(args), alpha(args));
  return Tape{{result}, seeds, {first, second, added}};
}

std::vector<Reference> GemmGradients::reference_of_slice(Args slice, Args whole) const {
  const at::Tensor& gradient = slice[GRADIENT].toTensor();
  const at::ScalarType dtype = gradient.scalar_type();
  const double scale = alpha(slice);
  std::vector<Reference> all;
  for (const size_t place : {FIRST, SECOND}) {
    const auto [left, right] = factors_for(slice, place);
    const Reference exact = exact_gemm(left, right, factors_for(whole, place).first.size(-1));
    const c10::IntArrayRef sizes = slice[place].toTensor().sizes();
    const at::Tensor value = times(exact.value, scale).reshape(sizes);
    // PyTorch scales a product that it has already stored.
    all.push_back({value, times(exact.slack, std::abs(scale)).reshape(sizes),
                   scale == 1 ? at::Tensor() : storing_error(value, dtype) * 2});
  }
  if (addend(slice).defined()) {
    const c10::IntArrayRef sizes = addend(slice).sizes();
    const at::Tensor terms = gradient.to(at::kDouble) * beta(slice);
    const at::Tensor value = terms.sum_to_size(sizes);
    const int64_t count =
        whole[GRADIENT].toTensor().numel() / std::max<int64_t>(1, addend(whole).numel());
    const at::Tensor reach = terms.square().sum_to_size(sizes).sqrt() + value.abs();
    all.push_back(
        {value,
         reach * (4 * summing_error(count)) +
             storing_error(value, dtype) * (beta(slice) == 1 ? 0 : 1),
         beta(slice) == 1 ? at::Tensor() : storing_error(terms, dtype).sum_to_size(sizes)});
  }
  return all;
}

std::optional<RowSlicing> GemmGradients::row_slicing(Args args) const {
  const at::Tensor& gradient = args[GRADIENT].toTensor();
  const int64_t widest = std::max(gradient.size(-1), args[FIRST].toTensor().size(-1));
  if (gradient.dim() == 3 && !form_.is_linear)
    return RowSlicing{{GRADIENT, FIRST, SECOND}, 1, gradient.size(1) * widest};
  // Every slice handles the whole second factor, so slices are made eight times the usual size.
  RowSlicing slicing{{GRADIENT, FIRST}, gradient.dim() - 1, widest / 8 + 1, {1}};
  if (addend(args).defined() && addend(args).dim() == 2) {
    slicing.arguments.push_back(ADDEND);
  } else {
    slicing.summed_results.push_back(2);
  }
  return slicing;
}

Work GemmGradients::work(Args args) const {
  const at::Tensor& gradient = args[GRADIENT].toTensor();
  const at::Tensor& first = args[FIRST].toTensor();
  return {static_cast<double>(gradient.nbytes() +
                              2 * (first.nbytes() + args[SECOND].toTensor().nbytes())),
          4 * static_cast<double>(gradient.numel()) * static_cast<double>(first.size(-1)),
          gradient.scalar_type()};
}

}  // namespace flbench::spec
