// SPDX-License-Identifier: Apache-2.0
// adamw: one step of AdamW on many tensors, in place, with the arguments of ATen's _fused_adamw_.
// The step counts have already been advanced. kernel_operands.h says what kernels see.
#include <ATen/TensorOperators.h>
#include <fmt/format.h>

#include "ops_spec/adamw/kernel_operands.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec::of_adamw {
namespace {

using namespace adamw;

/// The lists before these are in the order of Role.
enum { STEPS = ROLES, LR, BETA1, BETA2, DECAY, EPS, AMSGRAD, MAXIMIZE, GRAD_SCALE, FOUND_INF };

size_t length(Args args, size_t list) {
  return args[list].toListRef().size();
}

const at::Tensor& item(Args args, size_t list, size_t index) {
  return args[list].toListRef()[index].toTensor();
}

int roles_used(Args args) {
  return args[AMSGRAD].toBool() ? ROLES : MAX_SQUARE;
}

bool is_one_f32(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && tensor.sym_numel() == 1;
}

bool lies_like(const at::Tensor& tensor, const at::Tensor& model) {
  for (int64_t d = 0; d < model.dim(); ++d) {
    if (model.sym_size(d) != 1 && tensor.sym_stride(d) != model.sym_stride(d)) return false;
  }
  return true;
}

/// ATen's kernels take each tensor's memory in order, and the CPU's does not check that they agree.
bool suits_aten(Args args) {
  for (size_t i = 0; i < length(args, PARAMETER); ++i) {
    const at::Tensor& parameter = item(args, PARAMETER, i);
    if (!parameter.is_non_overlapping_and_dense()) return false;
    for (int role = 0; role < roles_used(args); ++role) {
      if (!lies_like(item(args, role, i), parameter)) return false;
    }
  }
  return true;
}

void check_lists(Args args) {
  const size_t count = length(args, PARAMETER);
  for (int list = 0; list <= STEPS; ++list) {
    if (list == MAX_SQUARE && !args[AMSGRAD].toBool()) continue;
    TORCH_CHECK(length(args, list) == count, "adamw: argument ", list, " has ", length(args, list),
                " tensors; give one for each of ", count, " parameters");
    for (size_t i = 0; list != STEPS && i < count; ++i) {
      TORCH_CHECK(item(args, list, i).sym_sizes() == item(args, PARAMETER, i).sym_sizes(),
                  "adamw: parameter ", i, " has shape ", item(args, PARAMETER, i).sym_sizes(),
                  ", and its tensor in argument ", list, " has ", item(args, list, i).sym_sizes());
    }
  }
}

class AdamW final : public Primitive {
 public:
  AdamW()
      : Primitive(
            {"adamw",
             "(Tensor(a!)[] self, Tensor(b!)[] grads, Tensor(c!)[] exp_avgs, Tensor(d!)[] "
             "exp_avg_sqs, Tensor(e!)[] max_exp_avg_sqs, Tensor[] state_steps, *, float lr, "
             "float beta1, float beta2, float weight_decay, float eps, bool amsgrad=False, bool "
             "maximize=False, Tensor? grad_scale=None, Tensor? found_inf=None) -> ()",
             {"_fused_adamw_"}}) {}

  const char* unsupported_reason(Args args) const override {
    check_lists(args);
    const bool is_scaled = tensor_or_none(args[GRAD_SCALE]).defined();
    for (const int place : {GRAD_SCALE, FOUND_INF}) {
      const at::Tensor given = tensor_or_none(args[place]);
      if (given.defined() && !is_one_f32(given)) return "grad_scale or found_inf is not one f32";
    }
    for (size_t i = 0; i < length(args, PARAMETER); ++i) {
      const at::Tensor& parameter = item(args, PARAMETER, i);
      if (!is_one_f32(item(args, STEPS, i))) return "a step count is not one f32";
      if (!parameter.is_non_overlapping_and_dense()) return "a parameter is not dense";
      for (int role = 0; role < roles_used(args); ++role) {
        const at::Tensor& tensor = item(args, role, i);
        if (const char* reason = unless_one_float_type(item(args, PARAMETER, 0), {tensor})) {
          return reason;
        }
        // A gradient that is only read can be copied.
        if ((role != GRADIENT || is_scaled) && !lies_like(tensor, parameter)) {
          return "a tensor is laid out unlike its parameter";
        }
      }
    }
    return nullptr;
  }

  Tensors allocate(Args /*args*/) const override { return {}; }

  bool finish_if_empty(Args args, Tensors& /*outputs*/) const override {
    return std::ranges::all_of(args[PARAMETER].toListRef(), [](const c10::IValue& parameter) {
      return parameter.toTensor().numel() == 0;
    });
  }

  std::vector<size_t> updated_arguments(Args args) const override {
    std::vector<size_t> lists;
    for (int role = 0; role < roles_used(args); ++role) {
      if (role != GRADIENT || tensor_or_none(args[GRAD_SCALE]).defined()) lists.push_back(role);
    }
    return lists;
  }

  Operands operands(Args args, const Tensors& /*outputs*/) const override {
    Operands all{
        {as_vector(tensor_or_none(args[GRAD_SCALE])), as_vector(tensor_or_none(args[FOUND_INF]))}};
    for (const int place : {LR, BETA1, BETA2, DECAY, EPS}) {
      all.scalars.push_back(as_scalar(args[place].toDouble()));
    }
    all.scalars.push_back(as_scalar(int64_t{args[MAXIMIZE].toBool()}));
    all.outputs.reserve(ROLES * length(args, PARAMETER));
    for (size_t i = 0; i < length(args, PARAMETER); ++i) {
      const at::Tensor& parameter = item(args, PARAMETER, i);
      if (parameter.numel() == 0) continue;
      all.inputs.push_back(as_vector(item(args, STEPS, i)));
      for (int role = 0; role < ROLES; ++role) {
        at::Tensor tensor = role < roles_used(args) ? item(args, role, i) : at::Tensor();
        if (role == GRADIENT && !lies_like(tensor, parameter)) {
          tensor = tensor.new_empty_strided(parameter.sizes(), parameter.strides()).copy_(tensor);
        }
        all.outputs.push_back({std::move(tensor), {parameter.numel()}, {1}});
      }
    }
    return all;
  }

  Tensors stock(Args args) const override {
    check_lists(args);
    if (suits_aten(args)) return Primitive::stock(args);
    Stack copies = args.vec();
    for (int role = 0; role < roles_used(args); ++role) {
      std::vector<at::Tensor> list = args[role].toTensorVector();
      for (at::Tensor& tensor : list) tensor = tensor.contiguous();
      copies[role] = list;
    }
    Primitive::stock(copies);
    for (const size_t role : updated_arguments(args)) {
      for (size_t i = 0; i < length(args, role); ++i)
        item(args, role, i).copy_(item(copies, role, i));
    }
    return {};
  }

  const char* aten_unsupported_reason(Args args) const override {
    return suits_aten(args) ? nullptr : "PyTorch's kernel needs tensors that are laid out alike";
  }

  std::vector<Reference> reference(Args args) const override {
    const size_t count = length(args, PARAMETER);
    const std::vector<size_t> lists = updated_arguments(args);
    std::vector<Reference> all(lists.size() * count);
    for (size_t i = 0; i < count; ++i) {
      const std::array<Reference, ROLES> stepped = step(args, i);
      for (size_t k = 0; k < lists.size(); ++k) all[k * count + i] = stepped[lists[k]];
    }
    return all;
  }

  Work work(Args args) const override {
    Work work;
    const auto moves = static_cast<double>(roles_used(args) + updated_arguments(args).size());
    for (const c10::IValue& parameter : args[PARAMETER].toListRef()) {
      work.bytes += moves * static_cast<double>(parameter.toTensor().nbytes());
      work.flops += 13 * static_cast<double>(parameter.toTensor().numel());
    }
    return work;
  }

 private:
  static std::array<Reference, ROLES> step(Args args, size_t index) {
    const auto exact = [&](int list) { return item(args, list, index).to(at::kDouble); };
    const auto scalar = [&](int place) { return args[place].toDouble(); };
    const at::Tensor scale = tensor_or_none(args[GRAD_SCALE]);
    const at::Tensor unscaled = scale.defined() ? exact(GRADIENT) / scale : exact(GRADIENT);
    const at::Tensor g = args[MAXIMIZE].toBool() ? -unscaled : unscaled;
    const double beta1 = scalar(BETA1);
    const double beta2 = scalar(BETA2);
    const at::Tensor average = beta1 * exact(AVERAGE) + (1 - beta1) * g;
    const at::Tensor square = beta2 * exact(SQUARE) + (1 - beta2) * g.square();
    const at::Tensor most = args[AMSGRAD].toBool() ? exact(MAX_SQUARE).maximum(square) : square;
    const at::Tensor correction1 = 1 - (exact(STEPS) * std::log(beta1)).exp();
    const at::Tensor correction2 = 1 - (exact(STEPS) * std::log(beta2)).exp();
    const at::Tensor rate = scalar(LR) / correction1 / ((most / correction2).sqrt() + scalar(EPS));
    const at::Tensor decayed = exact(PARAMETER) * (1 - scalar(LR) * scalar(DECAY));

    // PyTorch's GPU kernel rounds each beta to fp32 before it takes it from 1.
    const at::Tensor average_tolerance = (exact(AVERAGE).abs() + g.abs()) * (2 * F32_EPSILON);
    const at::Tensor square_tolerance = (2 * most + g.square()) * F32_EPSILON;
    const at::Tensor rate_error =
        square_tolerance / most + (4 + 1 / (1 - beta1) + 1 / (1 - beta2)) * F32_EPSILON;
    std::array<Reference, ROLES> results = {
        {{decayed - rate * average,
          decayed.abs() * F32_EPSILON + rate * (average_tolerance + average.abs() * rate_error)},
         {unscaled},
         {average, average_tolerance},
         {square, square_tolerance},
         {most, square_tolerance}}};
    const at::Tensor found_inf = tensor_or_none(args[FOUND_INF]);
    if (found_inf.defined() && found_inf.item<float>() == 1) {
      for (int role = 0; role < roles_used(args); ++role) results[role] = {exact(role)};
    }
    return results;
  }
};

const Primitive& STEP = define<AdamW>();

/// As in a model, tensors of the problem's shape alternate with vectors as long as their rows. The
/// layout is the gradients'. The step is long enough that bf16 can show it.
Stack arguments(const Problem& problem, InputMaker& make) {
  const int64_t count = problem.integer_option("tensors");
  if (count < 1 || count > 4096) {
    throw std::invalid_argument(fmt::format("tensors is {}; give 1 to 4096", count));
  }
  const std::string& mode = problem.option("mode");
  const bool is_scaled = mode == "scaled" || mode == "overflowed";
  std::array<std::vector<at::Tensor>, STEPS + 1> lists;
  for (int64_t i = 0; i < count; ++i) {
    const c10::IntArrayRef all = problem.shape();
    const c10::IntArrayRef shape = i % 2 == 0 ? all : all.slice(all.size() - 1);
    lists[PARAMETER].push_back(make.normal(shape));
    lists[GRADIENT].push_back(is_scaled ? make.normal(shape) : make.laid_out(make.normal(shape)));
    lists[AVERAGE].push_back(make.placed(make.normal(shape)));
    lists[SQUARE].push_back(make.normal(shape).square_());
    if (mode == "amsgrad") lists[MAX_SQUARE].push_back(make.normal(shape).square_());
    lists[STEPS].push_back(lists[PARAMETER][0].new_full({}, 1 + i * i, at::kFloat));
  }
  Stack all(lists.begin(), lists.end());
  all.insert(all.end(), {make.scalar(0.25, 0.4),
                         make.scalar(0.9, 0.7),
                         make.scalar(0.95, 0.8),
                         make.scalar(0.1, 0.6),
                         make.scalar(1e-8, 0.3),
                         mode == "amsgrad",
                         mode == "maximize",
                         {},
                         {}});
  if (is_scaled) {
    all[GRAD_SCALE] = lists[STEPS][0].new_full({}, 3);
    all[FOUND_INF] = lists[STEPS][0].new_full({}, mode == "overflowed" ? 1 : 0);
  }
  return all;
}

std::vector<Params> edge_cases() {
  std::vector<Params> cases = cases_of({"3x700"}, {{"tensors", "131"}});
  for (const char* mode : {"amsgrad", "maximize", "scaled", "overflowed"}) {
    cases = cases + cases_of({"5x3", "33x1001"}, {{"mode", mode}});
  }
  return cases;
}

/// As many tensors and elements. In a case, matrices alternate with vectors of their width.
std::optional<Params> adamw_case(const RecordedCall& call) {
  const auto* tensors = call.first<std::vector<TensorShape>>();
  if (tensors == nullptr || !tensors->front().has_case_dtype()) return std::nullopt;
  const TensorShape& largest = *std::ranges::max_element(*tensors, {}, &TensorShape::numel);
  const int64_t width = largest.dim() == 0 ? 1 : std::max<int64_t>(largest.size(-1), 1);
  const int64_t count = std::min<int64_t>(std::ssize(*tensors), 4096);
  const int64_t vectors = count / 2;
  int64_t elements = 0;
  for (const TensorShape& tensor : *tensors) elements += tensor.numel();
  const double rows = static_cast<double>(elements - vectors * width) /
                      static_cast<double>((count - vectors) * width);
  return Params{{"shape", shape_name({std::max<int64_t>(std::llround(rows), 1), width})},
                {"dtype", tensors->front().dtype},
                {"tensors", std::to_string(count)},
                {"mode", call.integer("amsgrad") != 0 ? "amsgrad" : "plain"}};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "one AdamW step on many tensors, in place",
    .forward = &STEP,
    .backward = nullptr,
    .options = {{"tensors", "2", {}},
                {"mode", "plain", {"plain", "amsgrad", "maximize", "scaled", "overflowed"}}},
    .arguments = arguments,
    // GPT-2's norms and biases, its feed-forward weights, and one of Llama 3 8B's.
    .standard_cpu_cases = {{{"shape", "768"}, {"tensors", "24"}}, {{"shape", "3072x768"}}},
    .standard_gpu_cases = {{{"shape", "768"}, {"tensors", "24"}},
                           {{"shape", "3072x768"}, {"tensors", "24"}},
                           {{"shape", "14336x4096"}}},
    .edge_cases = edge_cases(),
    .case_of = adamw_case,
});

}  // namespace
}  // namespace flbench::spec::of_adamw
