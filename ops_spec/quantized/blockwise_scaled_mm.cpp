// SPDX-License-Identifier: Apache-2.0
// blockwise_scaled_mm: a linear layer in fp8, with a scale for each 1x128 block of the input and
// each 128x128 block of the weight. With `offs`, each expert's rows have their own weight. A case's
// dtype is the result's.
//
// Kernels see the form that ops_spec/quantized/fp8_operands.h describes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/gemm_cases.h"
#include "ops_spec/quantized/blocks.h"

namespace flbench::spec::of_blockwise_scaled_mm {
namespace {

using quantized::BLOCK;

enum { INPUT, WEIGHT, INPUT_SCALE, WEIGHT_SCALE, BIAS, OFFS, OUT_DTYPE };

/// The tensor cores keep about 14 bits of a block's sum, and cut each of its terms short.
constexpr double BLOCK_SUM_ERROR = 0x1p-8;

/// The weight, its scales and the bias always have a first dimension of groups.
struct Call {
  explicit Call(Args args)
      : a(args[INPUT].toTensor()),
        weight(args[WEIGHT].toTensor()),
        a_scales(args[INPUT_SCALE].toTensor()),
        weight_scales(args[WEIGHT_SCALE].toTensor()),
        bias(tensor_or_none(args[BIAS])),
        ends(tensor_or_none(args[OFFS])),
        dtype(args[OUT_DTYPE].toScalarType()) {
    check();
    for (at::Tensor* tensor : {&weight, &weight_scales, &bias}) {
      if (!ends.defined() && tensor->defined()) *tensor = tensor->unsqueeze(0);
    }
  }

  void check() const {
    const auto expect = [](const char* name, const at::Tensor& tensor, at::ScalarType dtype,
                           c10::SymIntArrayRef sizes) {
      TORCH_CHECK_VALUE(
          !tensor.defined() || (tensor.scalar_type() == dtype && tensor.sym_sizes() == sizes),
          "blockwise_scaled_mm: ", name, " is ", tensor.scalar_type(), " ", tensor.sym_sizes(),
          "; give ", dtype, " ", sizes);
    };
    TORCH_CHECK_VALUE(a.dim() == 2 && weight.dim() == (ends.defined() ? 3 : 2),
                      "blockwise_scaled_mm: the shapes are ", a.sym_sizes(), " and ",
                      weight.sym_sizes(), "; give [m, k] and [n, k], or with offs, [groups, n, k]");
    TORCH_CHECK_VALUE(std::ranges::count(dtype_names(), dtype_name(dtype)) > 0,
                      "blockwise_scaled_mm: the result cannot be ", dtype,
                      "; ask for float32, float16 or bfloat16");
    const auto for_each_group = [&](c10::SymDimVector sizes) {
      if (ends.defined()) sizes.insert(sizes.begin(), weight.sym_size(0));
      return sizes;
    };
    const c10::SymInt n = weight.sym_size(-2), k = a.sym_size(1);
    expect("the input", a, at::kFloat8_e4m3fn, a.sym_sizes());
    expect("the weight", weight, at::kFloat8_e4m3fn, for_each_group({n, k}));
    expect("input_scale", a_scales, at::kFloat, {a.sym_size(0), blocks_of(k)});
    expect("weight_scale", weight_scales, at::kFloat, for_each_group({blocks_of(n), blocks_of(k)}));
    expect("the bias", bias, dtype, for_each_group({n}));
    expect("offs", ends, at::kInt, for_each_group({}));
  }

  /// It waits for the values, and checks them.
  std::vector<int64_t> read_ends() const {
    if (!ends.defined()) return {a.size(0)};
    const std::vector<int64_t> all = read_indices(ends);
    TORCH_CHECK_VALUE(
        all.empty() || (all[0] >= 0 && all.back() <= a.size(0) && std::ranges::is_sorted(all)),
        "blockwise_scaled_mm: offs is out of order or range; give a list that rises from 0 to at "
        "most ",
        a.size(0));
    return all;
  }

  /// Calls `body(rows, weight, bias)` for each group that has rows, with dequantized operands.
  /// Returns how many rows are left after the last.
  template <class Body>
  int64_t each_group(at::ScalarType wide, Body body) const {
    const int64_t k = a.size(1);
    const at::Tensor rows = a.to(wide) * spread_blocks(a_scales, 1, BLOCK, k);
    int64_t group = 0, begin = 0;
    for (const int64_t end : read_ends()) {
      if (end > begin) {
        const at::Tensor scales = spread_blocks(weight_scales[group], 0, BLOCK, weight.size(1));
        body(rows.slice(0, begin, end), weight[group].to(wide) * spread_blocks(scales, 1, BLOCK, k),
             bias.defined() ? bias[group] : bias);
      }
      begin = end, ++group;
    }
    return a.size(0) - begin;
  }

  at::Tensor zeros(int64_t rows, at::ScalarType type) const {
    return a_scales.new_zeros({rows, weight.size(1)}, type);
  }

  at::Tensor a, weight, a_scales, weight_scales, bias, ends;
  at::ScalarType dtype;
};

class BlockwiseScaledMm final : public Primitive {
 public:
  BlockwiseScaledMm()
      : Primitive({"blockwise_scaled_mm",
                   "(Tensor input, Tensor weight, Tensor input_scale, Tensor weight_scale, Tensor? "
                   "bias=None, Tensor? offs=None, ScalarType out_dtype=bfloat16) -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    constexpr int64_t LIMIT = 1 << 30;
    const Call c(args);
    const bool is_vast =
        c.a.sym_size(0) >= LIMIT || c.a.sym_size(1) >= LIMIT || c.weight.sym_size(1) >= LIMIT;
    return is_vast ? "a size is 2^30 or more" : nullptr;
  }

  Tensors allocate(Args args) const override {
    const Call c(args);
    return {new_tensor({c.a.sym_size(0), c.weight.sym_size(1)}, c.a.options().dtype(c.dtype))};
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    const Call c(args);
    if (c.a.is_cpu()) c.read_ends();
    if (c.a.numel() > 0 && c.weight.numel() > 0) return false;
    outputs = stock(args);
    return true;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Call c(args);
    return {{tma_operand(c.a, 16), tma_operand(c.weight, 16), as_is(c.a_scales),
             as_is(c.weight_scales.contiguous()), tma_operand(c.bias), as_vector(c.ends)},
            {as_is(outputs[0])},
            {}};
  }

  /// It dequantizes both operands, and multiplies in f32.
  Tensors stock(Args args) const override {
    const Call c(args);
    if (c.a.is_meta()) return allocate(args);
    std::vector<at::Tensor> parts;
    const int64_t rest = c.each_group(
        at::kFloat, [&](const at::Tensor& rows, const at::Tensor& weight, const at::Tensor& bias) {
          const at::Tensor product = rows.mm(weight.t());
          parts.push_back((bias.defined() ? product + bias : product).to(c.dtype));
        });
    if (rest > 0 || parts.empty()) parts.push_back(c.zeros(rest, c.dtype));
    return {parts.size() == 1 ? parts[0] : at::cat(parts)};
  }

  std::vector<Reference> reference(Args args) const override {
    const Call c(args);
    std::vector<at::Tensor> values, slacks;
    const int64_t rest = c.each_group(
        at::kDouble, [&](const at::Tensor& rows, const at::Tensor& weight, const at::Tensor& bias) {
          const Reference y = exact_gemm(rows, weight.t(), rows.size(1), BLOCK_SUM_ERROR);
          values.push_back(y.value);
          slacks.push_back(y.slack);
          if (!bias.defined()) return;
          // The bias may come after a rounding, or start the accumulator.
          const at::Tensor added = bias.to(at::kDouble);
          slacks.back() +=
              storing_error(y.value, c.dtype) + added.abs() * summing_error(rows.size(1) / BLOCK);
          values.back() += added;
        });
    for (auto* parts : {&values, &slacks}) parts->push_back(c.zeros(rest, at::kDouble));
    return {{at::cat(values), at::cat(slacks)}};
  }

  /// The harness shuffles every input.
  void recompute_saved(Stack& args) const override {
    if (args[OFFS].isTensor()) args[OFFS] = std::get<0>(args[OFFS].toTensor().sort());
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const Call c(args);
    return RowSlicing{
        {INPUT, INPUT_SCALE}, c.ends.defined() ? 0 : 1, std::max(c.a.size(1), c.weight.size(1))};
  }

  /// All the rows may be one expert's.
  Work work(Args args) const override {
    const Call c(args);
    const auto m = static_cast<double>(c.a.size(0)), n = static_cast<double>(c.weight.size(1)),
               k = static_cast<double>(c.a.size(1));
    const auto size = static_cast<double>(c10::elementSize(c.dtype));
    return {m * k + n * k + m * n * size, 2 * m * n * k, at::kFloat8_e4m3fn};
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }

  std::string_view untuned_variant(Args args) const override {
    return dequantizing_variant(args[INPUT].toTensor(), true);
  }
};

/// A shape of rank 4 or more is experts x m x n x k, where m counts all the rows.
Stack arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const std::string& values = problem.option("values");
  const int64_t blocks = quantized::blocks_in(s.k);
  const auto for_each_group = [&](c10::DimVector sizes) {
    if (!s.batch.empty()) sizes.insert(sizes.begin(), s.batches);
    return sizes;
  };
  const auto codes = [&](c10::IntArrayRef sizes) {
    at::Tensor x = (make.normal(sizes).to(at::kFloat) * 128).clamp(-448, 448);
    if (values == "outliers") x = x / ((make.integers(sizes, BLOCK) > 0) * 511 + 1);
    return x.to(at::kFloat8_e4m3fn);
  };
  const auto scales = [&](c10::IntArrayRef sizes) {
    const at::Tensor x = make.normal(sizes).to(at::kFloat).exp2() * 0x1p-9;
    return values == "zero_blocks" ? x * (make.integers(sizes, 3) > 0) : x;
  };
  const bool is_by_columns = problem.option("scales") == "columns";
  Stack all = {make.laid_out(codes({s.m, s.k})),
               make.placed(codes(for_each_group({s.n, s.k}))),
               is_by_columns ? scales({blocks, s.m}).t() : scales({s.m, blocks}),
               scales(for_each_group({quantized::blocks_in(s.n), blocks})),
               {},
               {},
               problem.dtype()};
  if (problem.option("bias") == "yes") all[BIAS] = make.normal(for_each_group({s.n}));
  if (s.batch.empty()) return all;
  // The loads are uneven, and with an odd count of rows the last belongs to no expert.
  const int64_t used = s.m - s.m % 2;
  const at::Tensor cuts = std::get<0>(make.integers({s.batches}, used + 1).sort());
  cuts.slice(0, -1).fill_(used);
  all[OFFS] = cuts.to(at::kInt);
  return all;
}

std::optional<Params> blockwise_case(const RecordedCall& call) {
  const TensorShape *a = call.tensor({"input"}), *weight = call.tensor({"weight"}),
                    *scales = call.tensor({"input_scale"});
  if (a == nullptr || weight == nullptr || scales == nullptr || a->dim() != 2 ||
      weight->dim() < 2 || scales->dim() != 2)
    return std::nullopt;
  std::vector<int64_t> sizes = weight->sizes;
  sizes.insert(sizes.end() - 2, a->size(0));
  return Params{{"shape", shape_name(sizes)},
                {"dtype", call.text("out_dtype", "bf16")},
                {"bias", yes_or_no(call.has("bias"))},
                {"scales", scales->stride(1) > scales->stride(0) ? "columns" : "rows"}};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary =
        "a linear layer in block-scaled fp8, on [experts x] m x n x k; the dtype is the result's",
    .forward = &define<BlockwiseScaledMm>(),
    .backward = nullptr,
    .options = {{"bias", "no", {"no", "yes"}},
                {"scales", "rows", {"rows", "columns"}},
                {"values", "usual", {"usual", "outliers", "zero_blocks"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"16x512x512"}),
    // DeepSeek-V3's widths, with the input's scales as DeepGEMM wants them.
    .standard_gpu_cases = cases_of({"4096x4096x7168", "128x7168x16384", "32x16384x4096x7168"},
                                   {{"dtype", "bf16"}, {"scales", "columns"}}),
    .edge_cases =
        gemm_edge_cases() + cases_of({"65x272x400", "5x131x67x35", "40x71x136x272", "3x0x8x16"},
                                     {{"bias", "yes"}, {"scales", "columns"}}),
    .gpu_edge_cases =
        cases_of({"2312x4232x656", "1x7168x2048", "100x576x7168", "333x1000x5000",
                  "70x3001x1544x528", "2x6000x2176x400", "601x7000x5000", "1100x2552x4000"},
                 {{"bias", "yes"}}),
    .case_of = blockwise_case,
});

}  // namespace
}  // namespace flbench::spec::of_blockwise_scaled_mm
