// SPDX-License-Identifier: Apache-2.0
// linear_w4a16: a linear layer whose weight has 4 bits, as int4 with a scale and a zero point for
// each group of its inputs, or as MXFP4. A kernel may round each weight to the input's type.
//
// Kernels see the form that ops_spec/quantized/w4a16_operands.h describes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/where.h>

#include <bit>

#include "ops_spec/common/gemm_cases.h"
#include "ops_spec/quantized/blocks.h"
#include "ops_spec/quantized/w4a16_operands.h"

namespace flbench::spec::of_linear_w4a16 {
namespace {

using quantized::CHUNK_COLUMNS;
using quantized::TILE_ROWS;

enum { INPUT, CODES, SCALES, ZEROS, BIAS, OUT_FEATURES, GROUP_SIZE, FORMAT };

constexpr int64_t LIMIT = 1 << 30;

bool is_group_size(int64_t size) {
  return size >= 32 && size <= LIMIT && std::has_single_bit(static_cast<uint64_t>(size));
}

struct Call {
  explicit Call(Args args)
      : x(args[INPUT].toTensor()),
        codes(args[CODES].toTensor()),
        scales(args[SCALES].toTensor()),
        zeros(tensor_or_none(args[ZEROS])),
        bias(tensor_or_none(args[BIAS])),
        n(args[OUT_FEATURES].toInt()),
        group_size(args[GROUP_SIZE].toInt()),
        is_e2m1(args[FORMAT].toStringView() == "mxfp4") {
    TORCH_CHECK_VALUE(is_e2m1 ? !zeros.defined() : args[FORMAT].toStringView() == "int4",
                      "linear_w4a16: give the format int4, or mxfp4 with no zero points");
    TORCH_CHECK_VALUE(is_group_size(group_size), "linear_w4a16: group_size is ", group_size,
                      "; give a power of two from 32 up");
    TORCH_CHECK_VALUE(x.dim() > 0 && x.is_floating_point() && n >= 0, "linear_w4a16: the input is ",
                      x.scalar_type(), " ", x.sym_sizes(), "; give floats, as [..., in_features]");
    const auto expect = [&](const char* name, const at::Tensor& tensor, at::ScalarType dtype,
                            c10::SymIntArrayRef sizes) {
      TORCH_CHECK_VALUE(
          !tensor.defined() || (tensor.scalar_type() == dtype && tensor.sym_sizes() == sizes),
          "linear_w4a16: ", name, " ", tensor.scalar_type(), " ", tensor.sym_sizes(),
          "; for an input of ", x.scalar_type(), " ", x.sym_sizes(), ", give ", dtype, " ", sizes);
    };
    const c10::SymInt tiles = blocks_of(n, TILE_ROWS), k = x.sym_size(-1);
    const c10::SymDimVector of_groups = {tiles, blocks_of(k, group_size), TILE_ROWS};
    expect("the codes are", codes, at::kInt, {tiles, blocks_of(k, CHUNK_COLUMNS), 8, 32, 4});
    expect("the scales are", scales, x.scalar_type(), of_groups);
    expect("the zero points are", zeros, at::kByte, of_groups);
    expect("the bias is", bias, x.scalar_type(), {n});
  }

  /// As [n, k].
  at::Tensor weight(at::ScalarType dtype) const {
    const c10::SymInt k = x.sym_size(-1);
    // By tile, chunk, warp, row, pair, k-step, and then a nibble's element, column half and row
    // half.
    const at::Tensor shifts = at::arange(0, 32, 4, codes.options()).view({2, 2, 2});
    const at::Tensor nibbles = codes.unflatten(3, {8, 4})
                                   .unflatten(5, {4, 1, 1, 1})
                                   .bitwise_right_shift(shifts)
                                   .to(at::kChar)
                                   .bitwise_and(15)
                                   .permute({0, 2, 8, 3, 1, 5, 7, 4, 6})
                                   .flatten(4)
                                   .flatten(0, 3)
                                   .narrow(0, 0, n)
                                   .narrow_symint(1, 0, k);
    const auto for_each_weight = [&](const at::Tensor& of_groups) {
      const at::Tensor rows = of_groups.mT().flatten(0, 1).narrow(0, 0, n).to(dtype);
      return rows.sym_size(1) == 1 ? rows : spread_blocks(rows, 1, group_size, k);
    };
    at::Tensor values;
    if (is_e2m1) {
      const at::Tensor size = nibbles.bitwise_and(7).to(dtype);
      values = (size / 2).maximum(size - 2).maximum(2 * size - 8);
      values = at::where(nibbles < 8, values, -values);
    } else {
      values = zeros.defined() ? nibbles - for_each_weight(zeros)
                               : (nibbles - quantized::MIDDLE_CODE).to(dtype);
    }
    return values * for_each_weight(scales);
  }

  at::Tensor x, codes, scales, zeros, bias;
  int64_t n, group_size;
  bool is_e2m1;
};

class LinearW4a16 final : public Primitive {
 public:
  LinearW4a16()
      : Primitive({"linear_w4a16",
                   "(Tensor input, Tensor codes, Tensor scales, Tensor? zeros, Tensor? bias, int "
                   "out_features, int group_size, str format=\"int4\") -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    const Call c(args);
    if (c.n >= LIMIT || c.x.sym_size(-1) >= LIMIT || c.x.sym_numel() > c.x.sym_size(-1) * LIMIT)
      return "a size is 2^30 or more";
    return unless_one_float_type(c.x);
  }

  Tensors allocate(Args args) const override {
    const Call c(args);
    c10::SymDimVector sizes(c.x.sym_sizes());
    sizes.back() = c.n;
    return {new_tensor(sizes, c.x.options())};
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    if (args[INPUT].toTensor().numel() > 0 && outputs[0].numel() > 0) return false;
    outputs = stock(args);
    return true;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Call c(args);
    const int64_t m = outputs[0].numel() / c.n;
    Operand x = tma_operand(c.x, 8);
    const int64_t k = x.sizes.back();
    return {{{std::move(x.tensor), {m, k}, {k, 1}},
             tma_operand(c.codes),
             tma_operand(c.scales),
             tma_operand(c.zeros),
             tma_operand(c.bias)},
            {{outputs[0], {m, c.n}, {c.n, 1}}},
            {as_scalar(int64_t{std::countr_zero(static_cast<uint64_t>(c.group_size))}),
             as_scalar(int64_t{c.is_e2m1})}};
  }

  Tensors stock(Args args) const override {
    const Call c(args);
    return {at::linear(c.x, c.weight(c.x.scalar_type()), c.bias).contiguous()};
  }

  std::vector<Reference> reference(Args args) const override {
    const Call c(args);
    const at::ScalarType dtype = c.x.scalar_type();
    // The weights' roundings are independent, and this is ten standard deviations of their sum.
    const Reference y =
        exact_gemm(c.x, c.weight(at::kDouble).t(), c.x.size(-1), 2.5 * epsilon(dtype));
    if (!c.bias.defined()) return {y};
    return {{y.value + c.bias, y.slack + storing_error(y.value, dtype)}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const Call c(args);
    return RowSlicing{{INPUT}, c.x.dim() - 1, std::max(c.n, c.x.size(-1))};
  }

  Work work(Args args) const override {
    const Call c(args);
    size_t bytes = allocate(args)[0].nbytes();
    for (const at::Tensor& tensor : {c.x, c.scales, c.zeros})
      bytes += tensor.defined() ? tensor.nbytes() : 0;
    const auto n = static_cast<double>(c.n);
    return {static_cast<double>(bytes) + n * static_cast<double>(c.x.size(-1)) / 2,
            2 * n * static_cast<double>(c.x.numel()), c.x.scalar_type()};
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }

  std::string_view untuned_variant(Args args) const override {
    const at::Tensor& x = args[INPUT].toTensor();
    return dequantizing_variant(x, x.element_size() == 2);
  }
};

Stack arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const std::string& format = problem.option("format");
  const int64_t given = problem.integer_option("group");
  const int64_t group = given != 0 ? given : format == "mxfp4" ? 32 : 128;
  if (!is_group_size(group))
    throw std::invalid_argument("group is out of range; give a power of two from 32 up");
  std::vector<int64_t> sizes = s.batch;
  sizes.insert(sizes.end(), {s.m, s.k});
  const int64_t tiles = quantized::blocks_in(s.n, TILE_ROWS);
  const std::vector<int64_t> of_groups = {tiles, quantized::blocks_in(s.k, group), TILE_ROWS};
  const at::Tensor x = make.laid_out(make.normal(sizes));
  const at::Tensor words =
      make.integers({tiles, quantized::blocks_in(s.k, CHUNK_COLUMNS), 8, 32, 4}, int64_t{1} << 32);
  const at::Tensor exponents = make.normal(of_groups) - 7;
  return {x,
          (words + INT32_MIN).to(at::kInt),
          make.placed((format == "mxfp4" ? exponents.round() : exponents).exp2()),
          format == "int4" ? make.integers(of_groups, 17).to(at::kByte) : c10::IValue(),
          problem.option("bias") == "yes" ? make.placed(make.normal({s.n})) : c10::IValue(),
          s.n,
          group,
          format == "mxfp4" ? "mxfp4" : "int4"};
}

std::optional<Params> w4a16_case(const RecordedCall& call) {
  const TensorShape* x = call.tensor({"input"});
  if (x == nullptr || x->dim() == 0 || !x->has_case_dtype()) return std::nullopt;
  const int64_t rows = c10::multiply_integers(x->sizes.begin(), x->sizes.end() - 1);
  const bool is_e2m1 = call.text("format", "int4") == "mxfp4";
  const int64_t group = call.integer("group_size");
  return Params{{"shape", shape_name({rows, call.integer("out_features"), x->size(-1)})},
                {"dtype", x->dtype},
                {"bias", yes_or_no(call.has("bias"))},
                {"group", std::to_string(group == (is_e2m1 ? 32 : 128) ? 0 : group)},
                {"format", is_e2m1             ? "mxfp4"
                           : call.has("zeros") ? "int4"
                                               : "symmetric"}};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "a linear layer with 4-bit weights, on m x n x k",
    .forward = &define<LinearW4a16>(),
    .backward = nullptr,
    .options = {{"format", "int4", {"int4", "symmetric", "mxfp4"}},
                {"group", "0", {}},
                {"bias", "no", {"no", "yes"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"4x1024x1024"}),
    .standard_gpu_cases =
        cases_of({"1x14336x4096", "16x14336x4096", "4096x14336x4096"}, {{"dtype", "bf16"}}),
    .edge_cases = gemm_edge_cases({{"bias", "yes"}}) +
                  cases_of({"3x130x352", "40x72x96"}, {{"format", "mxfp4"}}) +
                  cases_of({"9x200x600"}, {{"format", "symmetric"}, {"group", "1024"}}) +
                  cases_of({"2x3x50x416"}, {{"group", "32"}}) +
                  cases_of({"20x50x416"}, {{"group", "64"}}),
    .gpu_edge_cases =
        cases_of({"2312x4104x328", "3x1000x5000", "31x20000x520", "64x4096x14336", "100x5000x4096",
                  "777x1001x515", "150x19001x2500", "12x18000x6000", "400x5100x9000"},
                 {{"bias", "yes"}}) +
        cases_of({"5x2880x2880", "600x5760x2880"}, {{"format", "mxfp4"}}),
    .case_of = w4a16_case,
});

}  // namespace
}  // namespace flbench::spec::of_linear_w4a16
