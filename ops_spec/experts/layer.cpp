// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/experts/layer.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/decomposition.h"

namespace flbench::spec {
namespace {

experts::Activation activation_named(std::string_view name) {
  if (name == "silu") return experts::Activation::Silu;
  if (name == "gelu") return experts::Activation::Gelu;
  TORCH_CHECK_VALUE(name == "gelu_tanh", "moe: the activation is '", name,
                    "'; give silu, gelu or gelu_tanh");
  return experts::Activation::GeluTanh;
}

const char* approximation(experts::Activation activation) {
  return activation == experts::Activation::GeluTanh ? "tanh" : "none";
}

}  // namespace

ExpertLayer::ExpertLayer(Args args) {
  if (args.size() > COUNT) {
    gradient = args[0].toTensor();
    args = args.slice(1);
  }
  input = args[INPUT].toTensor();
  ids = args[IDS].toTensor();
  weights = args[WEIGHTS].toTensor();
  gate_up = args[GATE_UP].toTensor();
  down = args[DOWN].toTensor();
  activation = activation_named(args[ACTIVATION].toStringView());
  TORCH_CHECK_VALUE(input.dim() == 2 && ids.dim() == 2 && ids.sym_size(0) == input.sym_size(0) &&
                        weights.sym_sizes() == ids.sym_sizes(),
                    "moe: the input, ids and routing weights are ", input.sym_sizes(), ", ",
                    ids.sym_sizes(), " and ", weights.sym_sizes(),
                    "; give [tokens, hidden], and [tokens, top_k] twice");
  TORCH_CHECK_VALUE(
      gate_up.dim() == 3 && down.dim() == 3 && down.sym_size(0) > 0 &&
          gate_up.sym_size(0) == down.sym_size(0) && gate_up.sym_size(1) == 2 * down.sym_size(2) &&
          gate_up.sym_size(2) == input.sym_size(1) && down.sym_size(1) == input.sym_size(1),
      "moe: the experts' weights are ", gate_up.sym_sizes(), " and ", down.sym_sizes(),
      "; give [experts, 2 * intermediate, ", input.sym_size(1), "] and [experts, ",
      input.sym_size(1), ", intermediate], with at least one expert");
  TORCH_CHECK_TYPE(ids.scalar_type() == at::kLong || ids.scalar_type() == at::kInt,
                   "moe: the expert ids are ", ids.scalar_type(), "; give int64 or int32");
  TORCH_CHECK_TYPE(weights.is_floating_point(), "moe: the routing weights are ",
                   weights.scalar_type(), "; give a floating type");
}

void ExpertLayer::check_ids() const {
  const int64_t experts = down.size(0);
  if (!ids.is_cpu() && !is_wrapped(ids))
    return at::_assert_async(((ids >= 0) & (ids <= experts)).all());
  for (const int64_t id : read_indices(ids.flatten())) {
    TORCH_CHECK_INDEX(id >= 0 && id <= experts, "moe: expert id ", id,
                      " is out of range; give 0 to ", experts - 1, ", or ", experts, " for none");
  }
}

at::Tensor ExpertLayer::activated(const at::Tensor& gate) const {
  return activation == experts::Activation::Silu ? at::silu(gate)
                                                 : at::gelu(gate, approximation(activation));
}

at::Tensor ExpertLayer::through_activation(const at::Tensor& incoming,
                                           const at::Tensor& gate) const {
  return activation == experts::Activation::Silu
             ? incoming * silu_slope(gate)
             : at::gelu_backward(incoming, gate, approximation(activation));
}

}  // namespace flbench::spec
