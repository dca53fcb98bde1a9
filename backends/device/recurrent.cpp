// SPDX-License-Identifier: Apache-2.0
// RNNs: cuDNN's over a GPU, and oneDNN's LSTM over a CPU.
#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/RNN.h>
#include <ATen/ops/_cudnn_init_dropout_state.h>
#include <ATen/ops/_cudnn_rnn.h>
#include <ATen/ops/_cudnn_rnn_flatten_weight.h>
#include <ATen/ops/cudnn_is_acceptable.h>
#include <ATen/ops/empty.h>

#include <map>
#include <mutex>

#include "backends/device/flagos.h"
#include "backends/device/gpu.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"

namespace flbench::device {
namespace {

using torch::jit::Stack;
using Tensors = std::vector<at::Tensor>;

/// With cuDNN's numbers.
enum class Cell { Relu, Tanh, Lstm, Gru };

/// A call of lstm, gru, rnn_tanh or rnn_relu, on a padded batch or a packed one.
struct Call {
  Call(c10::ArrayRef<c10::IValue> all, bool is_packed)
      : input(all[0].toTensor()), batch_first(!is_packed && all.back().toBool()) {
    if (is_packed) batch_sizes = all[1].toTensor().contiguous();
    const auto args = all.slice(is_packed ? 2 : 1);
    state = args[0].isTensor() ? Tensors{args[0].toTensor()} : args[0].toTensorVector();
    weights = args[1].toTensorVector();
    has_biases = args[2].toBool();
    layers = args[3].toInt();
    dropout = args[4].toDouble();
    train = args[5].toBool();
    bidirectional = args[6].toBool();
  }

  bool projects() const { return state.front().sym_size(-1) != state.back().sym_size(-1); }

  at::Tensor input, batch_sizes;
  Tensors state, weights;
  int64_t layers;
  double dropout;
  bool has_biases, train, bidirectional, batch_first;
};

bool onednn_has(const char* query) {
  Stack stack;
  c10::Dispatcher::singleton().findSchemaOrThrow(query, "").callBoxed(stack);
  return stack[0].toBool();
}

bool onednn_takes(const Call& call) {
  if (!at::hasMKLDNN() || !at::globalContext().userEnabledMkldnn()) return false;
  if (call.batch_sizes.defined() || call.projects() || call.input.sym_numel() == 0) return false;
  const at::ScalarType dtype = call.input.scalar_type();
  if (dtype == at::kBFloat16) return onednn_has("mkldnn::_is_mkldnn_bf16_supported");
  if (dtype != at::kHalf) return dtype == at::kFloat;
  return !at::GradMode::is_enabled() && onednn_has("mkldnn::_is_mkldnn_fp16_supported");
}

/// PyTorch's driver for oneDNN only calls other operators, so it works on flagos tensors.
Tensors onednn_lstm(const Call& call) {
  Tensors results(3);
  at::native::lstm_mkldnn_stub.DEFAULT(results[0], results[1], results[2], call.input, call.state,
                                       call.weights, call.has_biases, call.layers, call.dropout,
                                       call.train, call.bidirectional, call.batch_first);
  return results;
}

/// cuDNN has random numbers of its own. As on the backing device, they are seeded from the default
/// generator, and again whenever that has been.
at::Tensor dropout_state(const Call& call) {
  if (!call.train || call.dropout == 0) return {};
  static std::mutex mutex;
  static auto& by_device = *new std::map<c10::DeviceIndex, at::Tensor>;

  const at::TensorOptions options = call.input.options();
  const at::Generator& generator =
      at::globalContext().defaultGenerator(to_backing(options.device()));
  const std::lock_guard lock(mutex);
  at::Tensor& state = by_device[options.device().index()];
  if (gpu::was_seeded(*generator.unsafeGetGeneratorImpl()) || !state.defined()) {
    const c10::InferenceMode may_be_saved(false);
    const int64_t seed = at::empty({}, options.dtype(at::kLong)).random_(generator).item<int64_t>();
    state = at::_cudnn_init_dropout_state(call.dropout, true, seed, options.dtype(at::kByte));
  }
  return state;
}

/// PyTorch's driver for cuDNN insists on cuda tensors.
Tensors cudnn_rnn(Call call, Cell cell) {
  if (!c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastPrivateUse1) &&
      call.input.scalar_type() !=
          at::kDouble) {  // in f16 whatever the region's dtype, as the backing device
    call.input = call.input.to(at::kHalf);
    for (at::Tensor& tensor : call.state) tensor = tensor.to(at::kHalf);
    for (at::Tensor& tensor : call.weights) tensor = tensor.to(at::kHalf);
  }
  at::native::check_attributes(call.input, call.weights, call.state, /*check_dtype=*/true);
  const auto mode = static_cast<int64_t>(cell);
  const int64_t hidden = call.state.back().size(-1);
  const int64_t projection = call.projects() ? call.state[0].size(-1) : 0;
  const int64_t per_layer = (call.has_biases ? 4 : 2) + (projection > 0 ? 1 : 0);
  // cuDNN reads the weights from one buffer. The forwarded call copies them into a new one.
  const at::Tensor buffer = [&] {
    const at::NoGradGuard only_a_copy;
    return at::_cudnn_rnn_flatten_weight(call.weights, per_layer, call.input.size(-1), mode, hidden,
                                         projection, call.layers, call.batch_first,
                                         call.bidirectional);
  }();
  const auto batch_sizes =
      call.batch_sizes.defined()
          ? c10::IntArrayRef(call.batch_sizes.const_data_ptr<int64_t>(), call.batch_sizes.numel())
          : c10::IntArrayRef();
  const auto [output, state, memory, reserve, saved] =
      at::_cudnn_rnn(call.input, call.weights, per_layer, buffer, call.state[0],
                     cell == Cell::Lstm ? call.state[1] : at::Tensor(), mode, hidden, projection,
                     call.layers, call.batch_first, call.dropout, call.train, call.bidirectional,
                     batch_sizes, dropout_state(call));
  return cell == Cell::Lstm ? Tensors{output, state, memory} : Tensors{output, state};
}

template <Cell CELL>
void recurrent(const c10::OperatorHandle& op, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const Call call(torch::jit::last(*stack, count), op.schema().overload_name() == "data");
  const bool on_cpu = backing_type() == c10::kCPU;
  if (call.state.size() != (CELL == Cell::Lstm ? 2 : 1) ||
      !(on_cpu ? onednn_takes(call) : at::cudnn_is_acceptable(stand_in(call.input)))) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  }
  const Tensors results = on_cpu ? onednn_lstm(call) : cudnn_rnn(call, CELL);
  torch::jit::drop(*stack, count);
  stack->insert(stack->end(), results.begin(), results.end());
}

template <Cell CELL>
void override_recurrent(const std::string& name) {
  for (const char* overload : {".input", ".data"}) {
    override_composite((name + overload).c_str(),
                       torch::CppFunction::makeFromBoxedFunction<&recurrent<CELL>>);
  }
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
  override_recurrent<Cell::Lstm>("lstm");
  if (backing_type() == c10::kCPU) {
    override_composite<lstm_cell>("_thnn_fused_lstm_cell");
    override_composite<gru_cell>("_thnn_fused_gru_cell");
    return;
  }
  override_recurrent<Cell::Gru>("gru");
  override_recurrent<Cell::Tanh>("rnn_tanh");
  override_recurrent<Cell::Relu>("rnn_relu");
}

}  // namespace flbench::device
