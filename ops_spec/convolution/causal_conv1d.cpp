// SPDX-License-Identifier: Apache-2.0
// causal_conv1d: a depthwise convolution over each token and the few before it, and then SiLU.
//
// Kernels see the form that ops_spec/convolution/kernel_operands.h describes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <c10/util/accumulate.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/convolution/formulas.h"

namespace flbench::spec::of_causal_conv1d {
namespace {

using Call = CausalConvolution;

constexpr std::array<size_t, 4> TRAINED = {Call::X, Call::WEIGHT, Call::BIAS, Call::STATE};

Operand contiguous(const at::Tensor& tensor) {
  return as_is(tensor.defined() ? tensor.contiguous() : tensor);
}

/// What the passes have in common.
class Pass : public Primitive {
 public:
  using Primitive::Primitive;

  const char* unsupported_reason(Args args) const override {
    const Call c(args);
    return unless_one_float_type(c.x, {c.weight, c.bias, c.state, c.dy, c.dfinal});
  }

  /// With no tokens, a state passes through.
  bool finish_if_empty(Args args, Tensors& outputs) const override {
    if (Call(args).x.numel() > 0) return false;
    outputs = stock(args);
    return true;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Call c(args);
    if (c.offsets.defined() && c.offsets.is_cpu()) c.read_lengths();
    Operands all{{contiguous(c.x), contiguous(c.weight), contiguous(c.bias), contiguous(c.state),
                  contiguous(c.offsets.defined() ? converted(c.offsets, at::kLong) : c.offsets)},
                 {},
                 {as_scalar(int64_t{c.has_silu})}};
    if (c.dy.defined()) all.inputs.append({contiguous(c.dy), contiguous(c.dfinal)});
    for (const at::Tensor& output : outputs)
      all.outputs.push_back(as_is(output.defined() && output.numel() > 0 ? output : at::Tensor()));
    return all;
  }

  /// The harness shuffles every input.
  void recompute_saved(Stack& args) const override {
    if (args.back().isTensor()) args.back() = std::get<0>(args.back().toTensor().sort());
  }

  std::optional<RowSlicing> row_slicing(Args /*args*/) const override {
    return RowSlicing{{0}, 0, 1};
  }

  Work work(Args args) const override {
    const Call c(args);
    const double passes = c.dy.defined() ? 3 : 2;
    const double states = (c.state.defined() ? passes - 1 : 0) + (c.keeps_state ? 1 : 0);
    const auto weights = static_cast<double>(c.weight.nbytes());
    return {passes * static_cast<double>(c.x.nbytes()) +
                weights * (1 + states * static_cast<double>(c.sequences().expect_int())),
            (c.dy.defined() ? 6 : 2) * static_cast<double>(c.x.numel() * c.weight.size(1))};
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }
};

class Backward final : public Pass {
 public:
  Backward()
      : Pass({"causal_conv1d_backward",
              "(Tensor grad_output, Tensor grad_final_state, Tensor x, Tensor weight, Tensor? "
              "bias, Tensor? initial_state, bool output_final_state, str? activation, Tensor? "
              "cu_seqlens) -> (Tensor, Tensor, Tensor, Tensor)"}) {}

  Tensors allocate(Args args) const override {
    Tensors results;
    for (const size_t place : TRAINED) {
      const at::Tensor like = tensor_or_none(args[Call::GRADIENTS + place]);
      results.push_back(like.defined() ? new_tensor(like.sym_sizes(), like.options()) : like);
    }
    return results;
  }

  Tensors stock(Args args) const override { return Call(args).gradients(); }

  std::optional<Tape> record_stock(Args args) const override {
    Stack forward = args.slice(Call::GRADIENTS).vec();
    Tensors leaves;
    for (const size_t place : TRAINED) {
      if (leaves.emplace_back(leaf(forward[place])).defined()) forward[place] = leaves.back();
    }
    const Call c(forward);
    if (c.x.numel() == 0) return std::nullopt;
    Tape tape{c.results(), {args[0].toTensor(), args[1].toTensor()}, leaves};
    tape.outputs.resize(c.keeps_state ? 2 : 1);
    tape.seeds.resize(tape.outputs.size());
    return tape;
  }

  std::vector<Reference> reference(Args args) const override {
    return Call(args).exact_gradients();
  }
};

const Primitive& BACKWARD = define<Backward>();

Derivative derivative() {
  Derivative all{
      &BACKWARD, {{Source::Gradient, 0}, {Source::Gradient, 1}}, {TRAINED.begin(), TRAINED.end()}};
  for (size_t i = 0; i < Call::COUNT; ++i) all.arguments.push_back({Source::Argument, i});
  return all;
}

class Forward final : public Pass {
 public:
  Forward()
      : Pass({"causal_conv1d",
              "(Tensor x, Tensor weight, Tensor? bias=None, Tensor? initial_state=None, bool "
              "output_final_state=False, str? activation=None, Tensor? cu_seqlens=None) -> "
              "(Tensor, Tensor)",
              {},
              derivative()}) {}

  Tensors allocate(Args args) const override {
    const Call c(args);
    return {new_tensor(c.x.sym_sizes(), c.x.options()),
            c.keeps_state ? new_tensor({c.sequences(), c.weight.sym_size(0), c.weight.sym_size(1)},
                                       c.x.options())
                          : new_tensor({0}, c.x.options())};
  }

  Tensors stock(Args args) const override { return Call(args).results(); }
  std::vector<Reference> reference(Args args) const override { return Call(args).exact_results(); }
};

Stack arguments(const Problem& problem, InputMaker& make) {
  const std::vector<int64_t>& shape = problem.shape();
  const int64_t channels = shape.back();
  const int64_t rows = c10::multiply_integers(shape.begin(), shape.end() - 1);
  const int64_t width = problem.integer_option("width");
  const int64_t packed = problem.integer_option("sequences");
  if (width < 1 || width > 64 || packed < 0 || packed > 1 << 16)
    throw std::invalid_argument("give a width of 1 to 64, and up to 65536 sequences");
  const bool is_batched = packed == 0 && shape.size() > 2;
  const int64_t batch = is_batched ? c10::multiply_integers(shape.begin(), shape.end() - 2) : 1;
  const std::vector<int64_t> sizes = {batch, is_batched ? shape.end()[-2] : rows, channels};
  const bool has_state = problem.option("state") == "yes";
  const auto state = [&] {
    return make.placed(make.normal({packed > 0 ? packed : batch, channels, width}));
  };
  Stack all = {
      make.laid_out(make.normal(sizes)),
      make.placed(make.normal({channels, width}) / 2),
      problem.option("bias") == "yes" ? make.placed(make.normal({channels})) : c10::IValue(),
      has_state ? state() : c10::IValue(),
      has_state,
      problem.option("activation") == "silu" ? c10::IValue("silu") : c10::IValue(),
      {}};
  if (packed > 0) {  // The last cut is drawn too, so a few tokens are often left over.
    const at::Tensor cuts = make.integers({packed}, rows + 1);
    all.back() = at::cat({cuts.new_zeros({1}), std::get<0>(cuts.sort())}).to(at::kInt);
  }
  if (!problem.is_backward()) return all;
  const at::Tensor dy = make.laid_out(make.normal(sizes));
  all.insert(all.begin(), {dy, has_state ? state() : dy.new_empty({0})});
  return all;
}

std::optional<Params> convolution_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  const TensorShape* weight = call.tensor({"weight"});
  if (!params || weight == nullptr || weight->dim() != 2) return std::nullopt;
  (*params)["width"] = std::to_string(weight->size(1));
  (*params)["bias"] = yes_or_no(call.has("bias"));
  (*params)["state"] = yes_or_no(call.has("initial_state"));
  (*params)["activation"] = call.text("activation", "none") == "none" ? "none" : "silu";
  (*params)["sequences"] = std::to_string(packed_sequences(call));
  return params;
}

const Params STATE = {{"state", "yes"}};

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "a causal depthwise convolution and SiLU, on batch x tokens x channels",
    .forward = &define<Forward>(),
    .backward = &BACKWARD,
    .options = {{"width", "4", {}},
                {"activation", "silu", {"silu", "none"}},
                {"bias", "yes", {"yes", "no"}},
                {"state", "no", {"no", "yes"}},
                {"sequences", "0", {}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"2x256x1024"}),
    // The convolution of Qwen3-Next, in training and in decoding.
    .standard_gpu_cases =
        cases_of({"2x4096x8192"}, {{"dtype", "bf16"}}) +
        cases_of({"64x1x8192"}, {{"dtype", "bf16"}, {"state", "yes"}, {"pass", "forward"}}),
    .edge_cases = cases_of({"3x0x8", "5x1x64", "3x2x35", "2x131x72"}, STATE) +
                  cases_of({"300x72", "9x33"}, {{"sequences", "7"}, {"state", "yes"}}) +
                  cases_of({"300x72"}, {{"sequences", "40"}, {"width", "3"}}) +
                  cases_of({"2x37x40"}, {{"width", "2"}, {"activation", "none"}, {"bias", "no"}}) +
                  cases_of({"2x37x40"}, {{"width", "1"}, {"state", "yes"}}),
    .gpu_edge_cases = cases_of({"9001x1032"}, {{"sequences", "9"}, {"state", "yes"}}),
    .case_of = convolution_case,
});

}  // namespace
}  // namespace flbench::spec::of_causal_conv1d
