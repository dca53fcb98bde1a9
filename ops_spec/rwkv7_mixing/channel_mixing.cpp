// SPDX-License-Identifier: Apache-2.0
// channel_mixing_rwkv7: relu(mixed key_weight)^2 value_weight, where each token of [batch, tokens,
// channels] is mixed with the one before it, by x_k. The first is mixed with x_prev.
//
// A variant's GEMMs are those of its mm. Its other two kernels are elementwise:
//   channel_mixing_rwkv7:mix      inputs x, the one before, x_k   output x + (before - x) x_k
//   channel_mixing_rwkv7:square   input h                         output relu(h)^2
#include "ops_spec/rwkv7_mixing/channel_mixing.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <c10/util/accumulate.h>

#include "ops_spec/common/launch.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"
#include "ops_spec/common/rival.h"

namespace flbench::spec {
namespace of_channel_mixing {
namespace {

enum { X, PREVIOUS, MIX, KEY_WEIGHT, VALUE_WEIGHT };

void check_shapes(Args args) {
  const auto given = [&](int place) { return args[place].toTensor(); };
  const at::Tensor x = given(X);
  TORCH_CHECK_VALUE(x.dim() == 3 && given(PREVIOUS).sym_numel() == x.sym_size(0) * x.sym_size(2) &&
                        given(MIX).sym_numel() == x.sym_size(2) && given(KEY_WEIGHT).dim() == 2 &&
                        given(VALUE_WEIGHT).dim() == 2 &&
                        given(KEY_WEIGHT).sym_size(0) == x.sym_size(2) &&
                        given(KEY_WEIGHT).sym_size(1) == given(VALUE_WEIGHT).sym_size(0),
                    "channel_mixing_rwkv7: the shapes are ", x.sym_sizes(), ", ",
                    given(PREVIOUS).sym_sizes(), ", ", given(MIX).sym_sizes(), ", ",
                    given(KEY_WEIGHT).sym_sizes(), " and ", given(VALUE_WEIGHT).sym_sizes(),
                    "; give [batch, tokens, d], [batch, d], [d], [d, hidden] and [hidden, n]");
}

at::Tensor first_previous(Args args) {
  const at::Tensor& x = args[X].toTensor();
  return args[PREVIOUS].toTensor().reshape_symint({x.sym_size(0), 1, x.sym_size(2)});
}

/// From each token to the one before it.
at::Tensor differences(Args args, at::ScalarType dtype) {
  const at::Tensor x = args[X].toTensor().to(dtype);
  return at::cat({first_previous(args).to(dtype), x}, 1).narrow_symint(1, 0, x.sym_size(1)) - x;
}

class ChannelMixing final : public Primitive {
 public:
  ChannelMixing()
      : Primitive({"channel_mixing_rwkv7",
                   "(Tensor x, Tensor x_prev, Tensor x_k, Tensor key_weight, Tensor value_weight) "
                   "-> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    check_shapes(args);
    Tensors others;
    for (const c10::IValue& other : args.slice(PREVIOUS)) others.push_back(other.toTensor());
    return unless_one_float_type(args[X].toTensor(), others);
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {new_tensor({x.sym_size(0), x.sym_size(1), args[VALUE_WEIGHT].toTensor().sym_size(1)},
                       x.options())};
  }

  /// For a kernel of the whole operator.
  Operands operands(Args args, const Tensors& outputs) const override {
    Operands all{{}, {as_is(outputs[0])}};
    for (const c10::IValue& argument : args) all.inputs.push_back(as_is(argument.toTensor()));
    return all;
  }

  Tensors stock(Args args) const override {
    check_shapes(args);
    const at::Tensor& x = args[X].toTensor();
    const at::Tensor mixed =
        x.addcmul(differences(args, x.scalar_type()), args[MIX].toTensor().flatten());
    return {mixed.to(x.scalar_type())
                .matmul(args[KEY_WEIGHT].toTensor())
                .relu()
                .square()
                .matmul(args[VALUE_WEIGHT].toTensor())};
  }

  /// Each stage is stored in the operands' type. Those errors add as squares.
  std::vector<Reference> reference(Args args) const override {
    const auto exact = [&](int place) { return args[place].toTensor().to(at::kDouble); };
    const at::Tensor key = exact(KEY_WEIGHT);
    const at::Tensor value = exact(VALUE_WEIGHT);
    const at::Tensor change = differences(args, at::kDouble) * exact(MIX).flatten();
    const at::Tensor hidden = (exact(X) + change).matmul(key).relu();
    const at::ScalarType dtype = args[X].toTensor().scalar_type();
    const double unit =
        2 * std::max(epsilon(dtype), summing_error(std::max(key.size(0), key.size(1))));
    const at::Tensor moved =
        ((exact(X).square() + change.square()).matmul(key.square()) + hidden.square()).sqrt() *
        unit;
    const at::Tensor squared = moved * (2 * hidden + moved) + storing_error(hidden.square(), dtype);
    return {{hidden.square().matmul(value), squared.square().matmul(value.square()).sqrt()}};
  }

  std::optional<RowSlicing> row_slicing(Args /*args*/) const override {
    return RowSlicing{{X}, 0, 1};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    const auto weights = static_cast<double>(args[KEY_WEIGHT].toTensor().numel() +
                                             args[VALUE_WEIGHT].toTensor().numel());
    return {2 * static_cast<double>(x.nbytes()) + weights * static_cast<double>(x.element_size()),
            2 * weights * static_cast<double>(x.size(0) * x.size(1)), x.scalar_type()};
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }
};

const Primitive& FORWARD = define<ChannelMixing>();

Tensors by_variant(const std::string& variant, Args args) {
  const at::Tensor x = args[X].toTensor().contiguous();
  const at::Tensor& key_weight = args[KEY_WEIGHT].toTensor();
  if (x.numel() == 0 || key_weight.numel() == 0) return {FORWARD.allocate(args)[0].zero_()};
  const auto mix = [&](const at::Tensor& own, const at::Tensor& before, const at::Tensor& mixed) {
    if (mixed.numel() > 0) {
      launch_named("channel_mixing_rwkv7:mix", variant,
                   elementwise_operands(
                       {own, before, args[MIX].toTensor().flatten().expand_as(own)}, {mixed}));
    }
    return mixed;
  };
  // The batch goes as one run of tokens, and each row's first token is then put right.
  const at::Tensor mixed = x.new_empty(x.sizes());
  const at::Tensor rows = x.flatten(0, 1);
  mix(rows.slice(0, 1), rows.slice(0, 0, -1), mixed.flatten(0, 1).slice(0, 1));
  const at::Tensor first = x.narrow(1, 0, 1);
  mixed.narrow(1, 0, 1).copy_(mix(first, first_previous(args), first.new_empty(first.sizes())));

  const Primitive& mm = primitive_named("mm");
  const at::Tensor hidden = mm.run(variant, {mixed.flatten(0, 1), key_weight})[0];
  const at::Tensor squared = hidden.new_empty(hidden.sizes());
  launch_named("channel_mixing_rwkv7:square", variant, elementwise_operands({hidden}, {squared}));
  return {mm.run(variant, {squared, args[VALUE_WEIGHT]})[0].unflatten(0, x.sizes().slice(0, 2))};
}

Stack arguments(const Problem& problem, InputMaker& make) {
  const std::vector<int64_t>& shape = problem.shape();
  const int64_t width = shape.back();
  const int64_t tokens = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  const int64_t batch =
      shape.size() > 2 ? c10::multiply_integers(shape.begin(), shape.end() - 2) : 1;
  const int64_t hidden = problem.integer_option("hidden");
  if (hidden < 1 || hidden > 1 << 20)
    throw std::invalid_argument("hidden is out of range; give 1 to 2^20");
  const auto weight = [&](int64_t rows, int64_t columns) {
    return make.placed(make.normal({rows, columns}) / std::sqrt(static_cast<double>(rows + 1)));
  };
  return {make.laid_out(make.normal({batch, tokens, width})),
          make.placed(make.normal({batch, width})), make.placed(make.normal({width}).sigmoid()),
          weight(width, hidden), weight(hidden, width)};
}

std::optional<Params> channel_mixing_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  const TensorShape* weight = call.tensor({"key_weight"});
  if (params && weight != nullptr && weight->dim() > 0)
    (*params)["hidden"] = std::to_string(weight->size(-1));
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "RWKV7's feed-forward block, on batch x tokens x channels",
    .forward = &FORWARD,
    .backward = nullptr,
    .options = {{"hidden", "48", {}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"2x64x256"}, {{"hidden", "1024"}}),
    .standard_gpu_cases = cases_of({"4x1024x2048"}, {{"hidden", "8192"}, {"dtype", "bf16"}}),
    .edge_cases = cases_of({"5x1x64", "3x0x8"}),
    .case_of = channel_mixing_case,
});

}  // namespace
}  // namespace of_channel_mixing

bool add_channel_mixing(const std::string& variant) {
  return register_rival("channel_mixing_rwkv7", variant, "two_products", [variant](Args args) {
    return of_channel_mixing::by_variant(variant, args);
  });
}

}  // namespace flbench::spec
