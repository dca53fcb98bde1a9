// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/matmul/gemm.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <fmt/format.h>

#include <bit>

#include "backends/device/backing_device.h"
#include "backends/routing/kernel_table.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec {
namespace {

using matmul::Activation;

/// Of gelu and of silu, anywhere.
constexpr double STEEPEST_SLOPE = 1.13;

c10::DimVector result_sizes(const Terms& terms) {
  return {terms.a.size(0), terms.a.size(1), terms.b.size(2)};
}

Reference exact_groups(const Terms& terms) {
  const at::Tensor zeros = terms.a.new_zeros(result_sizes(terms), at::kDouble);
  Reference all{zeros, zeros.clone()};
  const at::Tensor ends = terms.ends.cpu();
  for (int64_t group = 0, begin = 0; group < ends.numel(); ++group) {
    const auto end = ends[group].item<int64_t>();
    const Reference part =
        exact_gemm(terms.a[0].slice(0, begin, end), terms.b[group], terms.a.size(2));
    all.value[0].slice(0, begin, end).copy_(part.value);
    all.slack[0].slice(0, begin, end).copy_(part.slack);
    begin = end;
  }
  return all;
}

/// "n" or "t" if it is stored by rows or by columns, every one on a 16-byte boundary. Else "u".
char storage_class(const at::Tensor& factor) {
  const auto is_aligned = [&](int64_t elements) {
    return elements * factor.element_size() % 16 == 0;
  };
  const auto is_pitch = [&](int64_t d) {
    return factor.size(d) == 1 || (factor.stride(d) > 0 && is_aligned(factor.stride(d)));
  };
  if (!is_aligned(factor.storage_offset()) || (factor.size(0) > 1 && !is_aligned(factor.stride(0))))
    return 'u';
  if (factor.stride(2) == 1 && is_pitch(1)) return 'n';
  return factor.stride(1) == 1 && is_pitch(2) ? 't' : 'u';
}

/// Whether PyTorch's switch lets a GEMM of this tensor round its operands to TF32.
bool allows_tf32(const at::Tensor& operand) {
  return operand.scalar_type() == at::kFloat && !operand.is_cpu() &&
         at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32;
}

uint64_t power_from(int64_t size) {
  return std::bit_ceil(static_cast<uint64_t>(size));
}

/// A power of two up to 128, then a multiple of 128, and from 2048 an eighth of an octave.
uint64_t token_bucket(int64_t tokens) {
  const uint64_t step = std::max<uint64_t>(128, power_from(tokens) / 16);
  return tokens <= 128 ? power_from(tokens) : (tokens + step - 1) / step * step;
}

/// Which kernel wins turns on how the tiles fill the card, so a weight's sizes are exact. The
/// tokens are m, or k for a weight's gradient. What is unaligned is decided by far, and so in
/// coarse buckets.
std::string bucket_of(const Terms& t) {
  const std::string classes = {storage_class(t.a), storage_class(t.b)};
  const int64_t m = t.a.size(1);
  const int64_t n = t.b.size(2);
  const int64_t k = t.a.size(2);
  if (classes.find('u') != std::string::npos || n * t.a.element_size() % 16 != 0) {
    return fmt::format("{}x{}x{}x{} {} unaligned", power_from(t.b.size(0)), power_from(m),
                       power_from(n), power_from(k), classes);
  }
  const bool sums_tokens = classes[0] == 't';
  return fmt::format("{}x{}x{}x{} {}", t.b.size(0), sums_tokens ? m : token_bucket(m), n,
                     sums_tokens ? token_bucket(k) : k, classes);
}

}  // namespace

at::Tensor as_matrix(const at::Tensor& tensor) {
  return tensor.dim() == 1 ? tensor.unsqueeze(0) : tensor.flatten(0, -2);
}

Operands gemm_outputs(const Tensors& outputs, c10::IntArrayRef sizes, double alpha, double beta,
                      Activation activation) {
  Operands all;
  for (const at::Tensor& output : outputs)
    all.outputs.push_back({output, c10::DimVector(sizes), {sizes[1] * sizes[2], sizes[2], 1}});
  all.scalars = {as_scalar(alpha), as_scalar(beta), as_scalar(static_cast<int64_t>(activation)),
                 as_scalar(int64_t{allows_tf32(outputs[0])})};
  return all;
}

Operands GemmPrimitive::operands(Args args, const Tensors& outputs) const {
  const Terms t = terms(args);
  const c10::DimVector sizes = result_sizes(t);
  const auto spread = [](const at::Tensor& scales, int64_t count) {
    return scales.defined() ? as_is(scales.flatten().expand(count)) : Operand();
  };
  Operands all = gemm_outputs(outputs, sizes, t.alpha, t.beta, t.activation);
  all.inputs = {as_is(t.a),
                as_is(t.b),
                as_is(t.up),
                t.addend.defined() ? as_is(t.addend.expand(sizes)) : Operand(),
                spread(t.row_scales, sizes[1]),
                spread(t.column_scales, sizes[2]),
                as_vector(t.ends)};
  return all;
}

std::vector<Reference> GemmPrimitive::reference(Args args) const {
  const Terms t = terms(args);
  const at::Tensor model = allocate(args)[0];
  // PyTorch's compositions store each step in the result's type.
  const auto stored = [&](const Reference& step) {
    return step.slack + storing_error(step.value, model.scalar_type());
  };
  Reference y = t.ends.defined() ? exact_groups(t) : exact_gemm(t.a, t.b, t.a.size(2));
  if (t.row_scales.defined()) {
    const at::Tensor scales =
        t.row_scales.to(at::kDouble).reshape({-1, 1}) * t.column_scales.flatten();
    y = {y.value * scales, y.slack * scales.abs()};
  }
  if (t.alpha != 1) y = {y.value * t.alpha, y.slack * std::abs(t.alpha)};
  if (t.addend.defined()) {
    const at::Tensor added = t.addend.to(at::kDouble) * t.beta;
    y = {y.value + added, stored(y) + storing_error(added, model.scalar_type())};
  }
  if (t.activation != Activation::None) {
    const at::Tensor tolerance = stored(y) * STEEPEST_SLOPE + y.value.abs() * (8 * F32_EPSILON);
    y = {t.activation == Activation::Swiglu
             ? at::silu(y.value)
             : at::gelu(y.value, t.activation == Activation::Gelu ? "none" : "tanh"),
         tolerance};
  }
  if (t.up.defined()) {
    const Reference up = exact_gemm(t.a, t.up, t.a.size(2));
    y = {y.value * up.value,
         stored(y) * (up.value.abs() + stored(up)) + y.value.abs() * stored(up)};
  }
  return {{y.value.view(model.sizes()), y.slack.view(model.sizes())}};
}

Work GemmPrimitive::work(Args args) const {
  const Terms t = terms(args);
  const at::Tensor out = allocate(args)[0];
  size_t bytes = out.nbytes();
  for (const at::Tensor& tensor : {t.a, t.b, t.up, t.addend})
    bytes += tensor.defined() ? tensor.nbytes() : 0;
  const double products = static_cast<double>(out.numel()) * static_cast<double>(t.a.size(2));
  return {static_cast<double>(bytes), products * (t.up.defined() ? 4 : 2), t.a.scalar_type()};
}

TuningKey GemmPrimitive::tuning_key(Args args) const {
  const Terms t = terms(args);
  // The harness times with TF32 off.
  if (allows_tf32(t.a)) return {};
  return {std::string(tuned_as(args)), dtype_name(t.a.scalar_type()), bucket_of(t)};
}

std::string_view GemmPrimitive::untuned_variant(Args args) const {
  const at::Tensor& first = args[0].toTensor();
  const bool is_16_bit = first.scalar_type() == at::kBFloat16 || first.scalar_type() == at::kHalf;
  return is_16_bit && is_ahead_on_hopper(args) && device::has_wgmma(first.device())
             ? routing::OPTIMIZED
             : routing::STOCK;
}

RowSlicing GemmPrimitive::by_rows(Args args, std::vector<size_t> arguments, int64_t dims) const {
  const Terms t = terms(args);
  const int64_t rows_in_one = t.a.size(0) > 1 ? t.a.size(1) : 1;
  return {std::move(arguments), dims, rows_in_one * std::max(t.b.size(2), t.a.size(2))};
}

const Option& transposition_option() {
  static const Option option{"factors", "nn", {"nn", "nt", "tn", "tt"}};
  return option;
}

at::Tensor make_operand(const Problem& problem, InputMaker& make, c10::IntArrayRef sizes,
                        bool is_first) {
  const bool is_transposed = problem.option("factors")[is_first ? 0 : 1] == 't';
  c10::DimVector stored(sizes);
  if (is_transposed) std::swap(stored.end()[-1], stored.end()[-2]);
  const at::Tensor values =
      is_first ? make.laid_out(make.normal(stored)) : make.placed(make.normal(stored));
  return is_transposed ? values.mT() : values;
}

std::optional<Params> gemm_case(const RecordedCall& call) {
  const TensorShape* a = call.tensor({"mat1", "mat_a", "self", "input"});
  const TensorShape* b = call.tensor({"mat2", "mat_b"});
  if (a == nullptr || b == nullptr || a->dim() < 2 || b->dim() < 2) return std::nullopt;
  const TensorShape* scales = call.tensor({"scale_a"});
  const bool is_scaled = scales != nullptr || a->dtype.starts_with("float8");
  const std::string dtype = is_scaled ? call.text("out_dtype", "bf16") : a->dtype;
  if (std::ranges::count(dtype_names(), dtype) == 0) return std::nullopt;
  std::vector<int64_t> sizes(b->sizes.begin(), b->sizes.end() - 2);
  sizes.insert(sizes.end(), {a->size(-2), b->size(-1), a->size(-1)});
  const TensorShape* addend = call.tensor({"self", "input"});
  return Params{{"shape", shape_name(sizes)},
                {"dtype", dtype},
                {"factors", {a->stride(-1) == 1 ? 'n' : 't', b->stride(-1) == 1 ? 'n' : 't'}},
                {"bias", yes_or_no(call.has("bias"))},
                {"addend", addend != nullptr && addend->dim() < 2 ? "row" : "matrix"},
                {"scales", scales != nullptr && scales->numel() > 1 ? "rows" : "whole"}};
}

std::optional<Params> linear_case(const RecordedCall& call) {
  const TensorShape* input = call.tensor({"input"});
  const TensorShape* weight = call.tensor({"weight", "gate_weight"});
  if (input == nullptr || weight == nullptr || input->dim() < 1 || weight->dim() < 2 ||
      !input->has_case_dtype())
    return std::nullopt;
  std::vector<int64_t> sizes(input->sizes.begin(), input->sizes.end() - 1);
  if (sizes.empty()) sizes = {1};
  sizes.insert(sizes.end(), {weight->size(0), input->size(-1)});
  return Params{
      {"shape", shape_name(sizes)}, {"dtype", input->dtype}, {"bias", yes_or_no(call.has("bias"))}};
}

}  // namespace flbench::spec
