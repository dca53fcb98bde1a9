// SPDX-License-Identifier: Apache-2.0
// moe: a mixture-of-experts layer. Each token goes through the gated MLPs of its top_k experts, and
// their results are summed with its routing weights.
//
// A variant's GEMMs are those of its grouped_mm. ops_spec/experts/kernel_operands.h has its other
// kernels. When a gradient is wanted the forward is moe_training, which also gives `inner`.
#include <ATen/TensorOperators.h>
#include <c10/util/accumulate.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/experts/layer.h"
#include "ops_spec/experts/stages.h"

namespace flbench::spec::of_moe {
namespace {

using Layer = ExpertLayer;

constexpr std::array<size_t, 4> TRAINED = {Layer::INPUT, Layer::WEIGHTS, Layer::GATE_UP,
                                           Layer::DOWN};
const std::string TENSORS =
    "Tensor input, Tensor expert_ids, Tensor routing_weights, Tensor gate_up_weight, Tensor "
    "down_weight";

/// What the passes have in common.
class Pass : public Primitive {
 public:
  using Primitive::Primitive;

  const char* unsupported_reason(Args args) const override {
    const Layer layer(args);
    if (layer.ids.sym_numel() > INT32_MAX) return "there are too many tokens";
    if (const char* reason = unless_one_float_type(layer.weights)) return reason;
    return unless_one_float_type(layer.input, {layer.gate_up, layer.down, layer.gradient});
  }

  /// For a kernel of the whole operator.
  Operands operands(Args args, const Tensors& outputs) const override {
    Operands all{{}, {}, {as_scalar(static_cast<int64_t>(Layer(args).activation))}};
    for (const c10::IValue& argument : args) {
      if (argument.isTensor()) all.inputs.push_back(as_is(argument.toTensor()));
    }
    for (const at::Tensor& output : outputs) all.outputs.push_back(as_is(output));
    return all;
  }

  std::optional<RowSlicing> row_slicing(Args /*args*/) const override {
    return RowSlicing{{0}, 0, 1};
  }

  /// The experts that are read are counted as if the routing were uniform.
  Work work(Args args) const override {
    const Layer layer(args);
    const auto pairs = static_cast<double>(layer.ids.numel());
    const auto experts = static_cast<double>(layer.down.size(0));
    const auto weights = static_cast<double>(layer.gate_up.numel() + layer.down.numel());
    const auto rows = static_cast<double>(layer.input.numel());
    const double read = weights * (1 - std::pow(1 - 1 / experts, pairs));
    const bool is_backward = layer.gradient.defined();
    const double elements = read + 2 * rows + (is_backward ? weights + rows : 0);
    return {elements * static_cast<double>(layer.input.element_size()),
            (is_backward ? 4 : 2) * pairs * weights / experts, layer.input.scalar_type()};
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }
  std::string_view untuned_variant(Args /*args*/) const override { return GEMMS_BY_AUTO; }
};

class Forward final : public Pass {
 public:
  using Pass::Pass;

  Tensors allocate(Args args) const override {
    const Layer layer(args);
    Tensors results = {new_tensor(layer.input.sym_sizes(), layer.input.options())};
    if (declaration().saved_results > 0) {
      results.push_back(
          new_tensor({layer.ids.sym_numel(), layer.gate_up.sym_size(1)}, layer.input.options()));
    }
    return results;
  }

  Tensors stock(Args args) const override {
    Tensors results = composed_layer(Layer(args));
    results.resize(1 + declaration().saved_results);
    return results;
  }

  std::vector<Reference> reference(Args args) const override { return exact_layer(Layer(args)); }
};

class Backward final : public Pass {
 public:
  Backward()
      : Pass({"moe_backward", "(Tensor grad_output, " + TENSORS +
                                  ", str activation, Tensor inner, bool[4] output_mask) -> "
                                  "(Tensor, Tensor, Tensor, Tensor)"}) {}

  /// The experts' gradients are stored as grouped_mm's backward stores them.
  Tensors allocate(Args args) const override {
    Tensors results(TRAINED.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!is_wanted(args, i)) continue;
      const at::Tensor& like = args[1 + TRAINED[i]].toTensor();
      const bool is_transposed =
          like.dim() == 3 && (like.sym_stride(2) != 1 || like.sym_stride(1) == 1);
      results[i] = is_transposed ? new_tensor(like.mT().sym_sizes(), like.options()).mT()
                                 : new_tensor(like.sym_sizes(), like.options());
    }
    return results;
  }

  Tensors stock(Args args) const override {
    Tensors results = composed_gradients(Layer(args), args[Layer::INNER].toTensor());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!is_wanted(args, i)) results[i].reset();
    }
    return results;
  }

  void recompute_saved(Stack& args) const override {
    args[Layer::INNER] = composed_layer(Layer(Args(args).slice(1, Layer::COUNT)))[1];
  }

  std::vector<Reference> reference(Args args) const override {
    return exact_gradients(Layer(args));
  }

 private:
  static bool is_wanted(Args args, size_t result) {
    return args[Layer::MASK].toListRef()[result].toBool();
  }
};

const Primitive& BACKWARD = define<Backward>();

const Primitive& define_forward() {
  const std::string parameters = "(" + TENSORS + ", str activation='silu')";
  Derivative derivative{&BACKWARD, {{Source::Gradient, 0}}, {TRAINED.begin(), TRAINED.end()}};
  for (size_t i = 0; i < Layer::COUNT; ++i) derivative.arguments.push_back({Source::Argument, i});
  derivative.arguments.push_back({Source::Result, 1});
  derivative.arguments.push_back({Source::Wanted});
  const Primitive& training = define<Forward>(
      Declaration{"moe_training", parameters + " -> (Tensor, Tensor)", {}, derivative, 1});
  return define<Forward>(Declaration{
      .name = "moe", .signature = parameters + " -> Tensor", .training_form = &training});
}

at::Tensor expert_ids(const Problem& problem, InputMaker& make, int64_t tokens, int64_t experts) {
  const int64_t top_k = problem.integer_option("top_k");
  const std::string& routing = problem.option("routing");
  const auto draw = [&](int64_t limit) { return make.integers({tokens, top_k}, limit); };
  if (routing == "one_expert") return draw(1) + experts / 2;
  if (routing == "skewed") return draw(experts).minimum(draw(experts)).div(2, "floor") * 2;
  return routing == "some_dropped" ? draw(2 * experts).clamp_max(experts) : draw(experts);
}

/// The shape is [tokens..., hidden, intermediate]. A shorter one is [tokens, hidden] or [hidden].
Stack arguments(const Problem& problem, InputMaker& make) {
  std::vector<int64_t> shape = problem.shape();
  if (shape.size() < 3) shape.push_back(24);
  const int64_t tokens = c10::multiply_integers(shape.begin(), shape.end() - 2);
  const int64_t hidden = shape.end()[-2];
  const int64_t width = shape.back();
  const int64_t experts = problem.integer_option("experts");
  const int64_t top_k = problem.integer_option("top_k");
  if (experts < 1 || experts > 1 << 16 || top_k < 1 || top_k > 256)
    throw std::invalid_argument("give 1 to 65536 experts, and a top_k of 1 to 256");
  const auto matrices = [&](int64_t rows, int64_t columns) {
    const double scale = 1 / std::sqrt(static_cast<double>(columns + 1));
    return problem.option("weights") == "transposed"
               ? make.placed(make.normal({experts, columns, rows}).mul_(scale)).mT()
               : make.placed(make.normal({experts, rows, columns}).mul_(scale));
  };
  const at::Tensor input = make.laid_out(make.normal({tokens, hidden}));
  at::Tensor weights = make.normal({tokens, top_k}).to(at::kFloat).sigmoid();
  if (problem.option("routing_dtype") == "same") weights = weights.to(problem.dtype());
  Stack all = {input,
               expert_ids(problem, make, tokens, experts),
               make.placed(weights),
               matrices(2 * width, hidden),
               matrices(hidden, width),
               problem.option("activation")};
  if (!problem.is_backward()) return all;
  all.insert(all.begin(), make.laid_out(make.normal({tokens, hidden})));
  all.emplace_back(input.new_zeros({tokens * top_k, 2 * width}));  // for recompute_saved()
  all.emplace_back(c10::List<bool>({true, true, true, true}));
  return all;
}

std::optional<Params> moe_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  const TensorShape* weights = call.tensor({"routing_weights"});
  const TensorShape* down = call.tensor({"down_weight"});
  if (!params || weights == nullptr || down == nullptr || weights->dim() != 2 || down->dim() != 3)
    return std::nullopt;
  (*params)["shape"] = shape_name({weights->size(0), down->size(1), down->size(2)});
  (*params)["experts"] = std::to_string(down->size(0));
  (*params)["top_k"] = std::to_string(weights->size(1));
  (*params)["routing_dtype"] = weights->dtype == params->at("dtype") ? "same" : "f32";
  (*params)["weights"] = down->stride(2) == 1 ? "linear" : "transposed";
  return params;
}

const Params QWEN3 = {{"experts", "128"}, {"top_k", "8"}, {"dtype", "bf16"}};

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "a mixture-of-experts layer, on tokens x hidden x intermediate",
    .forward = &define_forward(),
    .backward = &BACKWARD,
    .options = {{"experts", "5", {}},
                {"top_k", "2", {}},
                {"activation", "silu", {"silu", "gelu", "gelu_tanh"}},
                {"routing", "uniform", {"uniform", "skewed", "one_expert", "some_dropped"}},
                {"routing_dtype", "same", {"same", "f32"}},
                {"weights", "linear", {"linear", "transposed"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"128x256x96"}, {{"experts", "16"}, {"top_k", "4"}}),
    // The experts of Qwen3 30B-A3B, in decoding and in training.
    .standard_gpu_cases = cases_of({"1x2048x768", "8192x2048x768"}, QWEN3),
    .edge_cases =
        cases_of({"3x8x0", "1x72x40", "70x72x136"}, {{"experts", "40"}, {"top_k", "8"}}) +
        cases_of({"9x16x8"}, {{"experts", "1"}, {"top_k", "1"}}) +
        cases_of({"300x64x72", "19x35x21"}, {{"activation", "gelu"}, {"weights", "transposed"}}) +
        cases_of({"300x64x72"}, {{"activation", "gelu_tanh"}, {"routing_dtype", "f32"}}),
    .gpu_edge_cases = cases_of({"3001x264x136"}, {{"experts", "600"}, {"top_k", "6"}}) +
                      cases_of({"33x4104x2312"}),
    .value_cases = {{{"routing", "skewed"}},
                    {{"routing", "one_expert"}},
                    {{"routing", "some_dropped"}}},
    .case_of = moe_case,
});

}  // namespace
}  // namespace flbench::spec::of_moe
