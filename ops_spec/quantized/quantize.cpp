// SPDX-License-Identifier: Apache-2.0
// quantize_fp8, rms_norm_quantize_fp8 and swiglu_quantize_fp8: e4m3 codes and a scale for each
// block, of a tensor or of what the first operator makes of it.
//
// Any scale is right that fills e4m3's range with the block's largest size, to within rounding. A
// power of two may leave half of the range unused, and any scale may have a floor, up to that of a
// block whose largest size is 1e-4. Each code must then be within half a step of its value.
//
// Kernels see the form that ops_spec/quantized/fp8_operands.h describes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/where.h>
#include <fmt/format.h>

#include "ops_spec/common/operator.h"
#include "ops_spec/common/properties.h"
#include "ops_spec/quantized/blocks.h"

namespace flbench::spec::of_quantize {
namespace {

using quantized::BLOCK;
using quantized::E4M3_MAX;
using quantized::Source;

/// DeepGEMM's, which is the highest in use.
constexpr double HIGHEST_FLOOR = 1e-4;

struct Call {
  Call(const std::string& op, Source source, Args args)
      : source(source),
        x(args[0].toTensor()),
        other(source == Source::Plain ? at::Tensor() : args[1].toTensor()),
        block_rows(source == Source::Plain ? args[1].toInt() : 1),
        epsilon(source == Source::RmsNorm ? args[2].toDouble() : 0),
        is_power_of_two(args.back().toBool()) {
    TORCH_CHECK_VALUE(block_rows == 1 || block_rows == BLOCK, op, ": block_rows is ", block_rows,
                      "; give 1 or 128");
    TORCH_CHECK_VALUE(x.dim() >= (block_rows == 1 ? 1 : 2) && x.is_floating_point(), op,
                      ": the input is ", x.scalar_type(), " ", x.sym_sizes(), "; give floats, as ",
                      block_rows == 1 ? "[..., width]" : "[..., rows, width]");
    if (!other.defined()) return;
    const auto wanted = x.sym_sizes().slice(source == Source::RmsNorm ? x.dim() - 1 : 0);
    TORCH_CHECK_VALUE(other.sym_sizes() == wanted, op, ": its second operand is ",
                      other.sym_sizes(), "; give ", wanted);
  }

  c10::SymDimVector scale_sizes() const {
    c10::SymDimVector sizes(x.sym_sizes());
    sizes.back() = blocks_of(sizes.back());
    if (block_rows > 1) sizes.end()[-2] = blocks_of(sizes.end()[-2]);
    return sizes;
  }

  /// Any of the call's tensors, as [matrices, rows, columns].
  at::Tensor as_matrices(const at::Tensor& tensor) const {
    if (block_rows > 1) return tensor.unsqueeze(0).flatten(0, -3);
    return tensor.unsqueeze(0).flatten(0, -2).unsqueeze(0);
  }

  /// What is quantized, from some rows of the operands.
  at::Tensor values(const at::Tensor& first, const at::Tensor& second) const {
    if (source == Source::Plain || first.sym_numel() == 0) return first;
    if (source == Source::Swiglu) return at::silu(first) * second;
    return at::rms_norm_symint(first, second.sym_sizes(), second.to(first.scalar_type()), epsilon);
  }

  /// Of each block, where `sizes` is as as_matrices() gives it.
  at::Tensor block_maxima(const at::Tensor& sizes) const {
    const c10::SymInt down = blocks_of(sizes.sym_size(1), block_rows);
    const c10::SymInt across = blocks_of(sizes.sym_size(2));
    const c10::SymDimVector padding = {0, across * BLOCK - sizes.sym_size(2), 0,
                                       down * block_rows - sizes.sym_size(1)};
    return (padding[1] == 0 && padding[3] == 0 ? sizes : at::constant_pad_nd_symint(sizes, padding))
        .reshape_symint({sizes.sym_size(0), down, block_rows, across, BLOCK})
        .amax({2, 4});
  }

  at::Tensor spread(const at::Tensor& scales, const at::Tensor& like) const {
    return spread_blocks(spread_blocks(scales, 1, block_rows, like.sym_size(1)), 2, BLOCK,
                         like.sym_size(2));
  }

  Source source;
  at::Tensor x, other;
  int64_t block_rows;
  double epsilon;
  bool is_power_of_two;
};

/// The largest of `ratios`, where a NaN is infinite, with its place.
std::pair<double, int64_t> worst_of(const at::Tensor& ratios) {
  const auto [ratio, place] = ratios.nan_to_num(INFINITY, INFINITY).flatten().max(0);
  return {ratio.item<double>(), place.item<int64_t>()};
}

/// Of whole blocks, in fp64.
Finding check_blocks(const Call& call, const at::Tensor& values, const at::Tensor& codes,
                     const at::Tensor& scales) {
  const auto at_place = [](const at::Tensor& all, int64_t place) {
    return all.flatten()[place].item<double>();
  };
  // A fused kernel may round as the two operators apart do.
  const at::ScalarType dtype = call.x.scalar_type();
  const at::Tensor slack =
      call.source == Source::Plain
          ? values.abs() * (4 * F32_EPSILON)
          : 2 * storing_error(values, dtype) +
                values.abs() * (128 * F32_EPSILON + summing_error(values.size(2)));
  const at::Tensor largest = call.block_maxima(values.abs());
  const at::Tensor margin = call.block_maxima(slack) + largest * epsilon(dtype);
  const at::Tensor is_finite = largest.isfinite();
  const at::Tensor least = (largest - margin) / E4M3_MAX;
  const at::Tensor most = (largest + margin).clamp_min(HIGHEST_FLOOR * 1.01) / E4M3_MAX *
                          (call.is_power_of_two ? 2 : 1);
  at::Tensor is_right = (scales > 0) & (scales >= least) & (scales <= most);
  if (call.is_power_of_two) is_right &= std::get<0>(scales.frexp()) == 0.5;
  if (const auto [wrong, place] = worst_of((is_finite & ~is_right).to(at::kDouble)); wrong > 0) {
    return {fmt::format("a scale is out of range: it is {:.9g} for a block whose largest size is "
                        "{:.9g}, and must be {}from {:.9g} to {:.9g}",
                        at_place(scales, place), at_place(largest, place),
                        call.is_power_of_two ? "a power of two " : "", at_place(least, place),
                        at_place(most, place)),
            INFINITY};
  }

  const at::Tensor scale = call.spread(scales, values);
  const at::Tensor restored = codes * scale;
  // e4m3 has eight steps in each binade from 2^-6 up, and below that the same as there.
  const at::Tensor binade = ((values.abs() + slack) / scale).clamp_min(0x1p-6).log2().floor();
  const at::Tensor allowed = (binade - 4).exp2() * scale + slack;
  const at::Tensor hides = (~values.isfinite() & restored.isfinite()).to(at::kDouble);
  if (worst_of(hides).first > 0) return {"it hides a NaN or an infinity", INFINITY};
  const auto [excess, place] =
      worst_of(at::where(call.spread(is_finite, values), (restored - values).abs() / allowed, 0));
  if (excess <= 1) return {"", excess};
  return {fmt::format("a code is more than half a step from its value: {:.9g} became {:.9g} times "
                      "{:.9g}, and may be off by {:.3g}",
                      at_place(values, place), at_place(codes, place), at_place(scale, place),
                      at_place(allowed, place)),
          excess};
}

class Quantize final : public PropertyPrimitive {
 public:
  Quantize(const char* name, const char* parameters, Source source)
      : PropertyPrimitive(
            {name, fmt::format("({}, bool power_of_two=False) -> (Tensor, Tensor)", parameters)}),
        source_(source) {}

  const char* unsupported_reason(Args args) const override {
    const Call c = call(args);
    return unless_one_float_type(c.x, {c.other});
  }

  Tensors allocate(Args args) const override {
    const Call c = call(args);
    return {new_tensor(c.x.sym_sizes(), c.x.options().dtype(at::kFloat8_e4m3fn)),
            new_tensor(c.scale_sizes(), c.x.options().dtype(at::kFloat))};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Call c = call(args);
    const auto rows = [&](const at::Tensor& tensor) {
      const at::Tensor matrices = c.as_matrices(tensor);
      return as_is(matrices.stride(2) == 1 ? matrices : matrices.contiguous());
    };
    return {{rows(c.x), source_ == Source::Swiglu ? rows(c.other) : as_vector(c.other)},
            {rows(outputs[0]), rows(outputs[1])},
            {as_scalar(c.block_rows), as_scalar(int64_t{c.is_power_of_two}), as_scalar(c.epsilon)}};
  }

  Tensors stock(Args args) const override {
    const Call c = call(args);
    const at::Tensor values = c.as_matrices(c.values(c.x, c.other));
    at::Tensor scales = c.block_maxima(values.abs()).to(at::kFloat).clamp_min(0x1p-100) / E4M3_MAX;
    if (c.is_power_of_two) {
      const auto [fraction, exponent] = (scales * (1 - F32_EPSILON)).frexp();
      scales = at::where(scales.isfinite(), exponent.to(at::kFloat).exp2(), scales);
    }
    const at::Tensor codes = (values / c.spread(scales, values)).to(at::kFloat8_e4m3fn);
    return {codes.contiguous().view_symint(c.x.sym_sizes()),
            scales.contiguous().view_symint(c.scale_sizes())};
  }

  Finding check(Args args, const Tensors& results) const override {
    const Call c = call(args);
    Finding found;
    if (c.x.numel() == 0) return found;
    const at::Tensor x = c.as_matrices(c.x);
    const int64_t step = quantized::blocks_in(rows_at_once(x, x.size(0) * x.size(2)), c.block_rows);
    for (int64_t first = 0; first * c.block_rows < x.size(1); first += step) {
      const auto some = [&](const at::Tensor& tensor, int64_t rows) {
        return c.as_matrices(tensor).slice(1, first * rows, (first + step) * rows).to(at::kDouble);
      };
      const at::Tensor second = source_ == Source::Swiglu ? some(c.other, 1) : c.other;
      found.merge(check_blocks(c, c.values(some(c.x, c.block_rows), second),
                               some(results[0], c.block_rows), some(results[1], 1)));
    }
    return found;
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const Call c = call(args);
    RowSlicing rows{{0}, c.x.dim() - (c.block_rows == 1 ? 1 : 2), c.x.size(-1) * c.block_rows};
    if (source_ == Source::Swiglu) rows.arguments.push_back(1);
    return rows;
  }

  Work work(Args args) const override {
    const Call c = call(args);
    const auto count = static_cast<double>(c.x.numel());
    const auto read = static_cast<double>(c.x.nbytes()) * (source_ == Source::Swiglu ? 2 : 1);
    return {read + count + count * 4 / static_cast<double>(BLOCK * c.block_rows), 2 * count};
  }

 private:
  Call call(Args args) const { return {name(), source_, args}; }

  Source source_;
};

at::Tensor drawn_values(const Problem& problem, InputMaker& make, c10::IntArrayRef sizes) {
  const std::string& values = problem.option("values");
  at::Tensor x = make.normal(sizes);
  const bool is_f16 = problem.dtype() == at::kHalf;
  if (values == "large") return x * (is_f16 ? 0x1p6 : 0x1p30);
  if (values == "small") return x * (is_f16 ? 0x1p-10 : 0x1p-30);
  if (values == "outliers")
    return x * ((make.integers(sizes, 150) == 0) * 2000 + 0.0625).to(x.dtype());
  if (values != "zero_blocks") return x;
  const at::Tensor columns = at::arange(sizes.back(), x.options().dtype(at::kLong));
  return x * (columns % (2 * BLOCK) >= BLOCK);
}

Stack arguments(Source source, const Problem& problem, InputMaker& make) {
  const int64_t block_rows = source == Source::Plain ? problem.integer_option("block_rows") : 1;
  std::vector<int64_t> sizes = problem.shape();
  if (block_rows > 1 && sizes.size() == 1) sizes.insert(sizes.begin(), 1);
  Stack all = {make.laid_out(drawn_values(problem, make, sizes))};
  if (source == Source::Plain) all.emplace_back(block_rows);
  if (source == Source::Swiglu) all.emplace_back(make.placed(make.normal(sizes)));
  if (source == Source::RmsNorm)
    all.insert(all.end(), {make.placed(make.normal({sizes.back()})), make.scalar(1e-6, 0.3)});
  all.emplace_back(problem.option("power_of_two") == "yes");
  return all;
}

std::optional<Params> quantize_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  if (!params) return params;
  params->insert({{"block_rows", std::to_string(call.integer("block_rows", 1))},
                  {"power_of_two", yes_or_no(call.integer("power_of_two") != 0)}});
  return params;
}

bool define_quantizer(const char* name, const char* parameters, Source source, const char* of) {
  Operator op{
      .summary = fmt::format("e4m3 codes of {}, with a scale for each block", of),
      .forward = &define<Quantize>(name, parameters, source),
      .backward = nullptr,
      .options = {{"power_of_two", "no", {"no", "yes"}},
                  {"values", "usual", {"usual", "large", "small", "outliers", "zero_blocks"}}},
      .arguments = std::bind_front(arguments, source),
      .standard_cpu_cases = cases_of({"256x1024"}),
      .standard_gpu_cases = cases_of({"16384x7168"}, {{"dtype", "bf16"}}),
      .edge_cases = cases_of({"5x128", "3x136", "37x1000"}, {{"power_of_two", "yes"}}),
      .gpu_edge_cases = cases_of({"9001x520", "131x32768", "3x40000"}),
      .case_of = quantize_case,
      .implied_arguments = {"eps"},
  };
  if (source != Source::Plain) return define(std::move(op));
  const Params square = {{"block_rows", "128"}};
  op.options.push_back({"block_rows", "1", {"1", "128"}});
  op.standard_gpu_cases.push_back({{"shape", "16384x7168"}, {"dtype", "bf16"}, *square.begin()});
  op.edge_cases =
      op.edge_cases + cases_of({"0x8", "1x1", "128x128", "131x267", "3x200x264"}, square) +
      cases_of({"130x136"}, {*square.begin(), {"layout", "padded"}, {"power_of_two", "yes"}});
  return define(std::move(op));
}

[[maybe_unused]] const bool ARE_DEFINED =
    define_quantizer("quantize_fp8", "Tensor input, int block_rows=1", Source::Plain, "a tensor") &&
    define_quantizer("rms_norm_quantize_fp8", "Tensor input, Tensor weight, float eps=1e-06",
                     Source::RmsNorm, "an RMS norm") &&
    define_quantizer("swiglu_quantize_fp8", "Tensor gate, Tensor up", Source::Swiglu,
                     "silu(gate) * up");

}  // namespace
}  // namespace flbench::spec::of_quantize
