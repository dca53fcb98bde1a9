// SPDX-License-Identifier: Apache-2.0
// cross_entropy: as torch.nn.functional's, for a target of class indices. kernel_operands.h says
// what kernels see.
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/stack.h>

#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/logits.h"
#include "ops_spec/cross_entropy/loss.h"

namespace flbench::spec::of_cross_entropy {
namespace {

/// PyTorch has the classes in dimension 1, unless there is only one.
at::Tensor classes_last(const at::Tensor& x) {
  return x.dim() > 2 ? x.movedim(1, -1) : x;
}

at::Tensor classes_second(const at::Tensor& x) {
  return x.dim() > 2 ? x.movedim(-1, 1) : x;
}

/// The peak and log_total of each row, and the totals, in fp32 or better.
Tensors saved_by_forward(const at::Tensor& logits, const Loss& loss, const Loss& whole,
                         at::ScalarType dtype) {
  const at::Tensor x = classes_last(logits).to(dtype);
  const bool has_classes = x.size(-1) > 0;
  const at::Tensor peak = has_classes ? x.amax(-1) : x.sum(-1);
  const at::Tensor class_weights =
      loss.weights.defined() ? loss.weights.sum(dtype) : x.new_full({}, x.size(-1));
  return {peak, has_classes ? (x - peak.unsqueeze(-1)).exp_().sum(-1).log_() : peak.clone(),
          at::stack({whole.total_weight(dtype), class_weights})};
}

/// Both primitives begin with the same arguments.
class OverLogits : public Primitive {
 public:
  enum { X, TARGET, WEIGHTS, REDUCTION, IGNORED, SMOOTHING, DLOSS, PEAK, LOG_TOTAL, TOTALS };

  using Primitive::Primitive;

  const char* unsupported_reason(Args args) const override {
    if (args[X].toTensor().dim() == 0) return "the input has no dimension of classes";
    return loss_of(args).unsupported_reason(args[X].toTensor());
  }

 protected:
  static Loss loss_of(Args args) { return {args[TARGET].toTensor(), args.slice(WEIGHTS, 4)}; }

  /// Checks the arguments, and returns the logits with their classes last.
  at::Tensor checked_logits(Args args) const {
    at::Tensor x = classes_last(args[X].toTensor());
    loss_of(args).check(name(), x.sym_sizes().slice(0, x.dim() - 1), x.sym_size(-1));
    return x;
  }

  static Operand logit_rows(const at::Tensor& tensor) {
    const at::Tensor x = classes_last(tensor);
    return as_rows(x, x.numel() / x.size(-1), x.size(-1));
  }

  static RowSlicing by_first_dim(Args args, std::vector<size_t> arguments,
                                 std::vector<size_t> summed) {
    const at::Tensor& x = args[X].toTensor();
    const int64_t dims = x.dim() > 1 ? 1 : 0;
    return {std::move(arguments), dims, c10::multiply_integers(x.sizes().slice(dims)),
            std::move(summed)};
  }
};

class CrossEntropyBackward final : public OverLogits {
 public:
  CrossEntropyBackward()
      : OverLogits({"cross_entropy_backward",
                    "(Tensor self, Tensor target, Tensor? weight, int reduction, SymInt "
                    "ignore_index, float label_smoothing, Tensor grad_output, Tensor peak, Tensor "
                    "log_total, Tensor totals) -> Tensor"}) {}

  Tensors allocate(Args args) const override {
    const at::Tensor x = checked_logits(args);
    const c10::SymInt rows = args[TARGET].toTensor().sym_numel();
    const auto count = [&](int place) { return args[place].toTensor().sym_numel(); };
    TORCH_CHECK(count(PEAK) == rows && count(LOG_TOTAL) == rows && count(TOTALS) == 2 &&
                    count(DLOSS) == (loss_of(args).is_reduced() ? 1 : rows),
                name(), ": the gradient or a saved tensor does not suit ", rows, " rows");
    return {classes_second(new_tensor(x.sym_sizes(), x.options()))};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Loss loss = loss_of(args);
    const at::Tensor& dloss = args[DLOSS].toTensor();
    Operand upstream =
        dloss.dtype() == outputs[0].dtype() ? as_vector(dloss) : as_f32_vector(dloss);
    if (loss.is_reduced()) upstream = {upstream.tensor, {loss.target.numel()}, {0}};
    return {{logit_rows(args[X].toTensor()), as_vector(loss.weights),
             as_f32_vector(args[PEAK].toTensor()), as_f32_vector(args[LOG_TOTAL].toTensor()),
             as_vector(loss.target), upstream, as_f32_vector(args[TOTALS].toTensor())},
            {logit_rows(outputs[0])},
            loss.scalars()};
  }

  Tensors stock(Args args) const override {
    const at::Tensor x = classes_last(args[X].toTensor());
    const at::ScalarType dtype = at::toOpMathType(x.scalar_type());
    const Loss loss = loss_of(args);
    const at::Tensor factors = loss.row_factors(args[DLOSS].toTensor(), loss.total_weight(dtype));
    return {classes_second(loss.gradient(x.to(dtype), factors).to(x.scalar_type()).contiguous())};
  }

  std::optional<Tape> record_stock(Args args) const override {
    Stack forward = args.slice(0, DLOSS).vec();
    const at::Tensor x = leaf(args[X]);
    forward[X] = x;
    return Tape{call_boxed(*primitive_named("cross_entropy").aten_op(), forward),
                {args[DLOSS].toTensor()},
                {x}};
  }

  void recompute_saved(Stack& args) const override {
    const Loss loss = loss_of(args);
    std::ranges::copy(saved_by_forward(args[X].toTensor(), loss, loss, at::kFloat),
                      args.begin() + PEAK);
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor x = classes_last(args[X].toTensor());
    const Loss loss = loss_of(args);
    const at::Tensor total = args[TOTALS].toTensor()[0].to(at::kDouble);
    const auto [dx, tolerance, stock_tolerance] =
        loss.exact_gradient(x.to(at::kDouble), loss.row_factors(args[DLOSS].toTensor(), total),
                            x.scalar_type(), total.new_zeros({}));
    return {{classes_second(dx), classes_second(tolerance), classes_second(stock_tolerance)}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return by_first_dim(args, {X, TARGET, DLOSS, PEAK, LOG_TOTAL}, {});
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 4.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& BACKWARD = define<CrossEntropyBackward>();

class CrossEntropy final : public OverLogits {
 public:
  /// Whether the loss of 16-bit logits is f32, as autocast has it. ATen lacks this argument.
  static constexpr size_t HALF_TO_FLOAT = SMOOTHING + 1;

  CrossEntropy()
      : OverLogits({"cross_entropy",
                    "(Tensor self, Tensor target, " + loss_settings_schema("weight") +
                        ", *, bool half_to_float=False) -> (Tensor, Tensor, Tensor, Tensor)",
                    {.name = "cross_entropy_loss", .is_composite = true},
                    Derivative{&BACKWARD,
                               {{Source::Argument, X},
                                {Source::Argument, TARGET},
                                {Source::Argument, WEIGHTS},
                                {Source::Argument, REDUCTION},
                                {Source::Argument, IGNORED},
                                {Source::Argument, SMOOTHING},
                                {Source::Gradient, 0},
                                {Source::Result, 1},
                                {Source::Result, 2},
                                {Source::Result, 3}},
                               {X}},
                    /*saved_results=*/3}) {}

  Stack from_aten(Args args) const override {
    Stack all = args.vec();
    all.emplace_back(false);
    return all;
  }

  /// PyTorch saves the log-probabilities, so its caller is free to change the logits.
  void prepare_composite_call(Stack& args) const override { save_a_copy(args[X]); }

  Tensors allocate(Args args) const override {
    const at::TensorOptions options = checked_logits(args).options();
    const c10::SymIntArrayRef rows = args[TARGET].toTensor().sym_sizes();
    const at::TensorOptions f32 = options.dtype(at::kFloat);
    return {new_tensor(loss_of(args).is_reduced() ? c10::SymIntArrayRef() : rows,
                       args[HALF_TO_FLOAT].toBool() ? f32 : options),
            new_tensor(rows, f32), new_tensor(rows, f32), new_tensor({2}, f32)};
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    const at::Tensor& x = args[X].toTensor();
    if (x.numel() > 0) return false;
    const Loss loss = loss_of(args);
    Loss(loss.target.cpu(), args.slice(WEIGHTS, 4)).check_labels(0);
    outputs[0].fill_(loss.of_nothing(classes_last(x).size(-1)));
    std::ranges::copy(saved_by_forward(x, loss, loss, at::kFloat), outputs.begin() + 1);
    return true;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Loss loss = loss_of(args);
    const Operand x = logit_rows(args[X].toTensor());
    loss.check_labels(x.sizes[1]);
    return {{x, as_vector(loss.weights), as_vector(loss.target)},
            {as_vector(outputs[1]), as_vector(outputs[2]), as_vector(outputs[0]),
             as_vector(outputs[3])},
            loss.scalars()};
  }

  Tensors stock(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    Stack given = args.slice(0, HALF_TO_FLOAT).vec();
    for (const size_t place : {X, WEIGHTS}) {
      if (args[HALF_TO_FLOAT].toBool() && tensor_or_none(args[place]).defined())
        given[place] = args[place].toTensor().to(at::kFloat);
    }
    Tensors results = call_boxed(*aten_op(), std::move(given));
    if (unsupported_reason(args) == nullptr && reason_to_decompose(args) == nullptr) {
      results.append(saved_by_forward(x, loss_of(args), loss_of(args), at::kFloat));
    }
    while (results.size() < 4) results.push_back(x.new_empty({0}));  // for no backward of ours
    return results;
  }

  std::vector<Reference> reference(Args args) const override {
    return reference_of_slice(args, args);
  }

  std::vector<Reference> reference_of_slice(Args args, Args all) const override {
    const at::Tensor& given = args[X].toTensor();
    const at::Tensor x = given.to(at::kDouble);
    const Loss loss = loss_of(args);
    const Loss whole = loss_of(all);
    const Tensors saved = saved_by_forward(x, loss, whole, at::kDouble);
    const int64_t classes = classes_last(x).size(-1);
    // Each slice answers for its share of the totals, so that their references add up.
    const int64_t rows = whole.target.numel();
    const at::Tensor totals =
        saved[2] *
        (rows == 0 ? 1 : static_cast<double>(loss.target.numel()) / static_cast<double>(rows));
    const double error = summing_error(classes) + epsilon(given.scalar_type()) / 16;
    const at::Tensor peak =
        classes > 0 ? classes_last(x).nan_to_num(-INFINITY, INFINITY, -INFINITY).amax(-1)
                    : saved[0];
    // A row with no finite logit has a NaN for its loss, whatever is saved of it.
    const at::Tensor is_void = peak == -INFINITY;
    const auto statistic = [&](const at::Tensor& value, double tolerance) -> Reference {
      return {value.masked_fill(is_void, 0),
              x.new_full(peak.sizes(), tolerance).masked_fill_(is_void, UNCHECKED)};
    };
    return {loss.exact_loss(classes_last(x), whole, given.scalar_type(), x.new_zeros({})),
            statistic(peak, 0),
            statistic(saved[1], error),
            {totals, totals * summing_error(std::max(rows, classes))}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    using Places = std::vector<size_t>;
    return by_first_dim(args, {X, TARGET}, loss_of(args).is_reduced() ? Places{0, 3} : Places{3});
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {static_cast<double>(x.nbytes()), 4.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& FORWARD = define<CrossEntropy>();

/// A shape's last dimension is the classes. Past rank 2, it is moved to where PyTorch wants it.
Stack arguments(const Problem& problem, InputMaker& make) {
  const at::Tensor logits = make_logits(problem, make, -1);
  const at::Tensor target = make_target(problem, make);
  if (logits.numel() > 0 && !logits.is_meta()) {
    const at::Tensor places = target.clamp_min(0).unsqueeze(-1);
    logits.scatter_(-1, places, logits.gather(-1, places) + target_lead(problem));
  }
  const at::Tensor x = make.laid_out(logits);
  Stack all = {classes_second(x), target};
  std::ranges::copy(make_loss_settings(problem, make), std::back_inserter(all));
  all.push_back(problem.is_backward() ? c10::IValue(make_loss_gradient(problem, make)) : false);
  if (!problem.is_backward()) return all;
  for (const c10::SymIntArrayRef sizes : {target.sym_sizes(), target.sym_sizes()}) {
    all.emplace_back(new_tensor(sizes, x.options().dtype(at::kFloat)));
  }
  all.emplace_back(new_tensor({2}, x.options().dtype(at::kFloat)));
  return all;
}

std::vector<Option> options() {
  std::vector<Option> all = loss_options();
  all.push_back({"values", "normal", {"normal", "wide", "shifted", "masked", "nan"}});
  return all;
}

std::vector<Params> edge_cases() {
  std::vector<Params> cases = width_edge_cases() + loss_edge_cases({"37x5", "2x9x1001", "4x50257"});
  for (const char* values : {"wide", "shifted", "masked", "nan"}) {
    cases = cases + cases_of({"6x1000", "3x70000"}, {{"values", values}, {"reduction", "none"}});
  }
  return cases + cases_of({"2x70001"},
                          {{"layout", "offset"}, {"weights", "classes"}, {"smoothing_pct", "10"}});
}

/// A case has its classes last.
std::optional<Params> cross_entropy_case(const RecordedCall& call) {
  std::optional<Params> params = loss_case(call, "weight");
  if (!params || call.first<TensorShape>()->dim() <= 2) return params;
  TensorShape logits = *call.first<TensorShape>();
  for (std::vector<int64_t>* values : {&logits.sizes, &logits.strides})
    std::rotate(values->begin() + 1, values->begin() + 2, values->end());
  (*params)["shape"] = shape_name(logits.sizes);
  (*params)["layout"] = logits.layout();
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "cross entropy of logits and class indices, on [rows, classes]",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = options(),
    .arguments = arguments,
    // Qwen3's vocabulary for one token, GPT-2's for a batch, and one of about Llama 3's size.
    .standard_cpu_cases = cases_of({"1x151936", "64x50257"}),
    .standard_gpu_cases = cases_of({"1x151936", "4096x50257", "4096x131072"}),
    .edge_cases = edge_cases(),
    .gpu_edge_cases = cases_of({"3x600001"}) + loss_edge_cases({"20001x33"}),
    .case_of = cross_entropy_case,
    .keyword_arguments = {"reduction", "ignore_index", "label_smoothing"},
});

}  // namespace
}  // namespace flbench::spec::of_cross_entropy
