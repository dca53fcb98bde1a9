// SPDX-License-Identifier: Apache-2.0
// RNNs: cuDNN's over a GPU, and oneDNN's LSTM over a CPU. PyTorch's drivers for those libraries
// only call other operators, so they work on flagos tensors once something chooses them.
#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/RNN.h>
#include <ATen/ops/cudnn_is_acceptable.h>

#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"

namespace flbench::device {
namespace {

namespace native = at::native;
using torch::jit::Stack;

/// A stub's call operator links only under the instruction-set macros that PyTorch was built with.
template <class Stub>
typename Stub::FnPtr gpu_driver(const Stub& stub) {
  static_assert(sizeof(Stub) == sizeof(native::DispatchStubImpl));
  return reinterpret_cast<typename Stub::FnPtr>(
      reinterpret_cast<const native::DispatchStubImpl&>(stub).cuda_dispatch_ptr);
}

bool onednn_has(const char* query) {
  Stack stack;
  c10::Dispatcher::singleton().findSchemaOrThrow(query, "").callBoxed(stack);
  return stack[0].toBool();
}

bool onednn_takes(const at::Tensor& input, const std::vector<at::Tensor>& state) {
  if (!at::hasMKLDNN() || !at::globalContext().userEnabledMkldnn()) return false;
  const bool projects = state[0].sym_size(-1) != state[1].sym_size(-1);
  if (projects || input.sym_numel() == 0) return false;
  if (input.scalar_type() == at::kBFloat16) return onednn_has("mkldnn::_is_mkldnn_bf16_supported");
  if (input.scalar_type() != at::kHalf) return input.scalar_type() == at::kFloat;
  return !at::GradMode::is_enabled() && onednn_has("mkldnn::_is_mkldnn_fp16_supported");
}

/// The arguments are: input, [batch_sizes], state, weights, has_biases, layers, dropout, train,
/// bidirectional, [batch_first]. A packed call has the first of those in brackets; others, the
/// last.
template <auto& GPU_STUB, bool IS_LSTM, bool IS_PACKED>
void recurrent(const c10::OperatorHandle& op, Stack* stack) {
  const c10::ArrayRef<c10::IValue> all = torch::jit::last(*stack, op.schema().arguments().size());
  const auto args = all.slice(IS_PACKED ? 2 : 1);
  const at::Tensor& input = all[0].toTensor();
  const auto state = args[0].to<std::conditional_t<IS_LSTM, std::vector<at::Tensor>, at::Tensor>>();
  const std::vector<at::Tensor> weights = args[1].toTensorVector();

  decltype(gpu_driver(GPU_STUB)) driver = nullptr;
  if (host_type() != c10::kCPU) {
    if (at::cudnn_is_acceptable(stand_in(input))) driver = gpu_driver(GPU_STUB);
  } else if constexpr (IS_LSTM && !IS_PACKED) {
    if (state.size() == 2 && onednn_takes(input, state)) driver = native::lstm_mkldnn_stub.DEFAULT;
  }
  if (driver == nullptr) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  }

  native::check_attributes(input, weights, state);
  std::array<at::Tensor, IS_LSTM ? 3 : 2> results;
  const auto drive = [&](auto&... outputs) {
    const bool has_biases = args[2].toBool();
    if constexpr (IS_PACKED) {
      driver(outputs..., input, all[1].toTensor(), state, weights, has_biases, args[3].toInt(),
             args[4].toDouble(), args[5].toBool(), args[6].toBool());
    } else {
      driver(outputs..., input, state, weights, has_biases, args[3].toInt(), args[4].toDouble(),
             args[5].toBool(), args[6].toBool(), args[7].toBool());
    }
  };
  std::apply(drive, results);
  torch::jit::drop(*stack, all.size());
  for (at::Tensor& result : results) stack->emplace_back(std::move(result));
}

template <auto& PADDED_STUB, auto& PACKED_STUB, bool IS_LSTM = false>
void override_recurrent(const std::string& name) {
  using torch::CppFunction;
  override_composite((name + ".input").c_str(),
                     CppFunction::makeFromBoxedFunction<&recurrent<PADDED_STUB, IS_LSTM, false>>);
  override_composite((name + ".data").c_str(),
                     CppFunction::makeFromBoxedFunction<&recurrent<PACKED_STUB, IS_LSTM, true>>);
}

// PyTorch takes for granted that a PrivateUse1 device has the GPU's fused cells, and a CPU has
// none. Their last result is only for their own backward, which autograd has no need of here.

at::Tensor biased(const at::Tensor& gates, const std::optional<at::Tensor>& bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(
    const at::Tensor& from_input, const at::Tensor& from_state, const at::Tensor& memory,
    const std::optional<at::Tensor>& input_bias, const std::optional<at::Tensor>& state_bias) {
  const auto gates = (biased(from_state, state_bias) + biased(from_input, input_bias)).chunk(4, 1);
  const at::Tensor next = gates[1].sigmoid() * memory + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next.tanh(), next, next.new_empty({0})};
}

std::tuple<at::Tensor, at::Tensor> gru_cell(const at::Tensor& from_input,
                                            const at::Tensor& from_state, const at::Tensor& state,
                                            const std::optional<at::Tensor>& input_bias,
                                            const std::optional<at::Tensor>& state_bias) {
  const auto fresh = biased(from_input, input_bias).chunk(3, 1);
  const auto old = biased(from_state, state_bias).chunk(3, 1);
  const at::Tensor candidate = (fresh[2] + old[2] * (old[0] + fresh[0]).sigmoid()).tanh();
  return {(state - candidate) * (old[1] + fresh[1]).sigmoid() + candidate, state.new_empty({0})};
}

}  // namespace

void register_recurrent() {
  override_recurrent<native::lstm_cudnn_stub, native::lstm_packed_cudnn_stub, true>("lstm");
  if (host_type() == c10::kCPU) {
    override_composite<lstm_cell>("_thnn_fused_lstm_cell");
    override_composite<gru_cell>("_thnn_fused_gru_cell");
    return;
  }
  override_recurrent<native::gru_cudnn_stub, native::gru_packed_cudnn_stub>("gru");
  override_recurrent<native::rnn_tanh_cudnn_stub, native::rnn_tanh_packed_cudnn_stub>("rnn_tanh");
  override_recurrent<native::rnn_relu_cudnn_stub, native::rnn_relu_packed_cudnn_stub>("rnn_relu");
}

}  // namespace flbench::device
