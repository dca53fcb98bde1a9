// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/norm/norms.h"

#include <ATen/TensorOperators.h>
#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace flbench::spec {

void NormShape::check(const std::string& op, const Tensors& parameters) const {
  const std::vector<c10::SymInt> sizes = shape_.toSymIntVector();
  const c10::SymIntArrayRef shape = sizes;
  TORCH_CHECK(!shape.empty() && row_dims_ >= 0 && x_.sym_sizes().slice(row_dims_) == shape, op,
              ": the input has shape ", x_.sym_sizes(), ", which does not end in normalized_shape ",
              shape);
  for (const at::Tensor& parameter : parameters) {
    TORCH_CHECK(!parameter.defined() || parameter.sym_sizes() == shape, op,
                ": a weight or bias has shape ", parameter.sym_sizes(),
                "; it must have normalized_shape ", shape);
  }
}

void NormShape::check_statistic(const std::string& op, const at::Tensor& statistic) const {
  const c10::SymInt count = c10::multiply_integers(x_.sym_sizes().slice(0, row_dims_));
  TORCH_CHECK(statistic.sym_numel() == count, op, ": a saved statistic has ", statistic.sym_numel(),
              " elements for ", count, " rows");
}

std::vector<int64_t> NormShape::dims() const {
  std::vector<int64_t> dims(x_.dim() - row_dims_);
  std::iota(dims.begin(), dims.end(), row_dims_);
  return dims;
}

at::Tensor NormShape::new_rows() const {
  return new_tensor(x_.sym_sizes(), x_.options());
}

at::Tensor NormShape::new_statistic() const {
  c10::SymDimVector sizes(x_.sym_sizes().begin(), x_.sym_sizes().end());
  std::fill(sizes.begin() + row_dims_, sizes.end(), 1);
  return new_tensor(sizes, x_.options().dtype(at::kFloat));
}

at::Tensor NormShape::new_gradient(const at::Tensor& parameter, bool is_wanted) const {
  return is_wanted && parameter.defined() ? new_tensor(parameter.sym_sizes(), parameter.options())
                                          : at::Tensor();
}

Operand NormShape::as_rows(const at::Tensor& tensor) const {
  return spec::as_rows(tensor.defined() ? tensor : new_rows(), rows(), width());
}

at::Tensor NormShape::column_sum(const at::Tensor& values) const {
  return values.sum_to_size_symint(x_.sym_sizes().slice(row_dims_));
}

RowSlicing NormShape::slicing(std::vector<size_t> arguments,
                              std::vector<size_t> summed_results) const {
  return {std::move(arguments), row_dims_, width(), std::move(summed_results)};
}

bool NormPrimitive::finish_if_empty(Args args, Tensors& outputs) const {
  return zero_if_empty(args, outputs);
}

const char* NormPrimitive::kernel_part(Args args) const {
  const auto [x, parameters] = typed(args);
  return has_f32_parameters(x, parameters) ? F32_PARAMETERS : nullptr;
}

const char* NormPrimitive::unless_well_typed(Args args) const {
  const auto [x, parameters] = typed(args);
  return has_f32_parameters(x, parameters) ? nullptr : unless_one_float_type(x, parameters);
}

std::vector<Reference> NormPrimitive::zeros(const Tensors& outputs) {
  std::vector<Reference> all;
  for (const at::Tensor& output : outputs) {
    const at::Tensor zero = output.defined() ? output.to(at::kDouble).zero_() : output;
    all.push_back({zero, zero});
  }
  return all;
}

double squares_error(int64_t count) {
  const double longest_in_order = std::min(static_cast<double>(count), 0x1p20);
  return summing_error(count) + std::pow(longest_in_order * F32_EPSILON, 1.5) / 64;
}

double stock_column_error(const at::Tensor& x) {
  // A CPU thread's running sum is of the tensors' dtype. On a GPU, the partial sums of a tall and
  // narrow tensor are stored in it, and their errors mostly cancel.
  return epsilon(x.scalar_type()) * (x.is_cpu() ? 2 : 1.0 / 64);
}

at::Tensor exact_or(const c10::IValue& parameter, double absent, const at::Tensor& like) {
  const at::Tensor given = tensor_or_none(parameter);
  return given.defined() ? given.to(like.scalar_type()) : like.new_full({}, absent);
}

NormInputs::NormInputs(const Problem& problem, InputMaker& make) : x(make.normal()) {
  const int64_t dims = problem.integer_option("dims");
  if (dims < 1 || dims > x.dim()) {
    throw std::invalid_argument(fmt::format("shape {} cannot have {} normalized dims; give 1 to {}",
                                            problem.params().at("shape"), dims, x.dim()));
  }
  normalized_shape = x.sizes().slice(x.dim() - dims).vec();
  const std::string& values = problem.option("values");
  // Each type takes a shift at which it can still tell the values apart. It is there to make
  // a variance cancel. As a power of two, it does not also bias a long sum that is taken in order.
  if (values == "shifted") x += problem.dtype() == at::kFloat ? 4096 : 40;
  if (values == "wide") x *= 300;   // whose squares overflow f16
  if (values == "tiny") x *= 1e-3;  // whose variance is about eps
  if (values == "constant") {
    std::vector<int64_t> one_for_each_row = x.sizes().vec();
    std::fill(one_for_each_row.end() - dims, one_for_each_row.end(), 1);
    x.copy_(make.normal(one_for_each_row) * 1000);
  }
  const std::string& affine = problem.option("affine");
  const auto parameter = [&] {
    const at::Tensor values = make.normal(normalized_shape);
    if (problem.option("parameters") == "same") return make.placed(values);
    // Scaled, so that they need all of f32's bits.
    return make.placed(values.to(at::kFloat) * std::numbers::sqrt3 / 2);
  };
  if (affine != "none") weight = parameter();
  if (affine == "both") bias = parameter();
}

std::vector<Option> norm_options(bool has_bias) {
  return {has_bias ? Option{"affine", "both", {"both", "weight", "none"}}
                   : Option{"affine", "weight", {"weight", "none"}},
          {"dims", "1", {}},
          {"parameters", "same", {"same", "f32"}},
          {"values", "normal", {"normal", "shifted", "wide", "tiny", "constant"}}};
}

std::optional<Params> norm_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  if (!params) return params;
  if (const auto* shape = call.get<std::vector<double>>("normalized_shape"))
    (*params)["dims"] = std::to_string(shape->size());
  if (!call.has("bias")) (*params)["affine"] = call.has("weight") ? "weight" : "none";
  const TensorShape* weight = call.tensor({"weight"});
  if (weight != nullptr && weight->dtype == "f32" && (*params)["dtype"] != "f32")
    (*params)["parameters"] = "f32";
  return params;
}

std::vector<Params> norm_value_cases() {
  return {{{"values", "shifted"}}, {{"values", "wide"}}, {{"values", "tiny"}}};
}

std::vector<Params> norm_edge_cases() {
  std::vector<Params> cases = width_edge_cases() + cases_of({"2x3x5x7", "9x16"}, {{"dims", "2"}}) +
                              cases_of({"2x70001"}, {{"layout", "offset"}});
  for (const Params& options : std::initializer_list<Params>{{{"affine", "weight"}},
                                                             {{"affine", "none"}},
                                                             {{"values", "shifted"}},
                                                             {{"values", "wide"}},
                                                             {{"values", "tiny"}},
                                                             {{"values", "constant"}}}) {
    cases = cases + cases_of({"200x4", "6x1000", "3x20001"}, options);
  }
  return cases;
}

}  // namespace flbench::spec
