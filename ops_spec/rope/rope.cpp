// SPDX-License-Identifier: Apache-2.0
// rope: rotary position embedding, x cos + rotate_half(x) sin, where rotate_half(x1, x2) is
// (-x2, x1). The tables broadcast against x, and their width is how many channels turn. Any
// channels after those are copied.
//
// Kernels see operands of one rank, at least 2, whose last dimension is contiguous. The others
// have the same sizes in all, with any strides in the inputs. The output is contiguous.
//   rope            inputs x, cos, sin     output y
//   rope_backward   inputs dy, cos, sin    output dx
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <fmt/format.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec::of_rope {
namespace {

enum { X, COS, SIN };

void check_tables(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  TORCH_CHECK(cos.sym_sizes() == sin.sym_sizes(), "rope: cos has shape ", cos.sym_sizes(),
              " and sin has ", sin.sym_sizes(), "; they must be alike");
  bool fits = cos.dim() >= 1 && cos.dim() <= x.dim();
  for (int64_t d = -2; fits && d >= -cos.dim(); --d) {
    fits = cos.sym_size(d) == 1 || cos.sym_size(d) == x.sym_size(d);
  }
  TORCH_CHECK(fits, "rope: tables of shape ", cos.sym_sizes(),
              " do not broadcast to an input of shape ", x.sym_sizes(),
              "; give them a dimension of 1 for the heads");
  TORCH_CHECK(cos.sym_size(-1) % 2 == 0 && cos.sym_size(-1) <= x.sym_size(-1),
              "rope: the tables are ", cos.sym_size(-1),
              " wide; give an even width up to the input's, ", x.sym_size(-1));
}

/// The two products whose sum is the turned channels. The backward applies the transposed matrix.
std::pair<at::Tensor, at::Tensor> terms(const at::Tensor& x, const at::Tensor& cos,
                                        const at::Tensor& sin, bool is_backward) {
  const c10::SymInt half = cos.sym_size(-1) / 2;
  const at::Tensor turned = x.narrow_symint(-1, 0, half * 2);
  const at::Tensor source = is_backward ? turned * sin : turned;
  const at::Tensor first = source.narrow_symint(-1, 0, half);
  const at::Tensor second = source.narrow_symint(-1, half, half);
  return {turned * cos,
          is_backward ? at::cat({second, -first}, -1) : at::cat({-second, first}, -1) * sin};
}

/// `turned`, followed by the channels of `x` that do not turn.
at::Tensor with_rest(const at::Tensor& turned, const at::Tensor& x) {
  if (turned.sym_size(-1) == x.sym_size(-1)) return turned;
  return at::cat({turned, x.slice_symint(-1, turned.sym_size(-1))}, -1);
}

at::Tensor compose(const at::Tensor& x, Args args, bool is_backward) {
  check_tables(x, args[COS].toTensor(), args[SIN].toTensor());
  const auto [straight, crossed] =
      terms(x, args[COS].toTensor(), args[SIN].toTensor(), is_backward);
  return with_rest(straight + crossed, x);
}

class Rotation : public Primitive {
 public:
  Rotation(Declaration declaration, bool is_backward)
      : Primitive(std::move(declaration)), is_backward_(is_backward) {}

  const char* unsupported_reason(Args args) const override {
    if (args[X].toTensor().dim() > MAX_RANK) return "it has more than 8 dimensions";
    return unless_one_float_type(args[X].toTensor(), {args[COS].toTensor(), args[SIN].toTensor()});
  }

  /// In the input's order of dimensions, provided that the channels come last in it.
  Tensors allocate(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    check_tables(x, args[COS].toTensor(), args[SIN].toTensor());
    const at::Tensor y = at::empty_like(x);
    return {y.sym_stride(-1) == 1 ? y : new_tensor(x.sym_sizes(), x.options())};
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    if (args[COS].toTensor().numel() > 0 && outputs[0].numel() > 0) return false;
    outputs[0].copy_(args[X].toTensor());
    return true;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const at::Tensor& x = args[X].toTensor();
    c10::DimVector sizes(x.sizes());
    sizes.back() = args[COS].toTensor().size(-1);
    const auto table = [&](int place) {
      const at::Tensor& given = args[place].toTensor();
      return (given.stride(-1) == 1 ? given : given.contiguous()).expand(sizes);
    };
    return strided_row_operands({x, table(COS), table(SIN)}, outputs[0]);
  }

  Tensors stock(Args args) const override {
    return {compose(args[X].toTensor(), args, is_backward_)};
  }

  std::optional<Tape> record_stock(Args args) const override {
    if (!is_backward_) return std::nullopt;
    const at::Tensor x = leaf(args[X]);  // the operator is linear, so any values will do
    return Tape{{compose(x, args, false)}, {args[X].toTensor()}, {x}};
  }

  std::vector<Reference> reference(Args args) const override {
    const auto exact = [&](int place) { return args[place].toTensor().to(at::kDouble); };
    const at::Tensor x = exact(X);
    const auto [straight, crossed] = terms(x, exact(COS), exact(SIN), is_backward_);
    // PyTorch stores each product before it adds them.
    const at::ScalarType dtype = args[X].toTensor().scalar_type();
    return {{with_rest(straight + crossed, x),
             with_rest(storing_error(straight, dtype) + storing_error(crossed, dtype), x * 0)}};
  }

  std::vector<int64_t> coupled_dims(Args /*args*/) const override { return {-1}; }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {2.0 * static_cast<double>(x.nbytes() + args[COS].toTensor().nbytes()),
            3.0 * static_cast<double>(x.numel())};
  }

 private:
  bool is_backward_;
};

struct RopeBackward final : Rotation {
  RopeBackward()
      : Rotation({"rope_backward", "(Tensor grad_output, Tensor cos, Tensor sin) -> Tensor"},
                 true) {}
};

const Primitive& BACKWARD = define<RopeBackward>();

struct Rope final : Rotation {
  Rope()
      : Rotation(
            {"rope",
             "(Tensor input, Tensor cos, Tensor sin) -> Tensor",
             {},
             Derivative{&BACKWARD,
                        {{Source::Gradient, 0}, {Source::Argument, COS}, {Source::Argument, SIN}},
                        {X}}},
            false) {}
};

const Primitive& FORWARD = define<Rope>();

/// A shape of rank 4 is [batch, tokens, heads, channels], and is passed as attention has it, with
/// the heads before the tokens. In any shape, the last dimension but one shares its tables.
Stack arguments(const Problem& problem, InputMaker& make) {
  std::vector<int64_t> sizes = problem.shape();
  const int64_t rotated = problem.integer_option("rotated");
  if (rotated < 0 || rotated % 2 != 0 || rotated > sizes.back()) {
    throw std::invalid_argument(
        fmt::format("cannot rotate {} channels of {}; give an even number up to that, or 0 for all",
                    rotated, sizes.back()));
  }
  sizes.back() = rotated > 0 ? rotated : sizes.back() / 2 * 2;
  if (sizes.size() > 1) sizes[sizes.size() - 2] = 1;
  if (sizes.size() > 1 && problem.option("positions") == "shared") sizes[0] = 1;
  const at::Tensor angles = make.normal(sizes) * 100;
  Stack all = {make.laid_out(make.normal()), make.placed(angles.cos()), make.placed(angles.sin())};
  for (c10::IValue& tensor : all) {
    if (sizes.size() == 4) tensor = tensor.toTensor().transpose(1, 2);
  }
  return all;
}

/// A model's four dimensions are batch, heads, tokens and channels.
std::optional<Params> rope_case(const RecordedCall& call) {
  std::optional<Params> params = case_of_first_tensor(call);
  const TensorShape* cos = call.tensor({"cos"});
  if (!params) return params;
  params->erase("layout");
  const TensorShape& x = *call.first<TensorShape>();
  if (cos == nullptr || cos->dim() == 0 || x.dim() == 0) return params;
  if (x.dim() == 4) (*params)["shape"] = shape_name({x.size(0), x.size(2), x.size(1), x.size(3)});
  if (cos->dim() < x.dim() || cos->size(0) < x.size(0)) (*params)["positions"] = "shared";
  if (cos->size(-1) < x.size(-1)) (*params)["rotated"] = std::to_string(cos->size(-1));
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "rotary position embedding, on [batch, tokens, heads, channels]",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = {{"positions", "per_row", {"per_row", "shared"}}, {"rotated", "0", {}}},
    .arguments = arguments,
    // The queries of Llama 3 8B for one token and for a batch, and those of Qwen3 0.6B.
    .standard_cpu_cases = cases_of({"1x1x32x128", "2x512x16x128"}),
    .standard_gpu_cases = cases_of({"1x1x32x128", "4x2048x16x128", "4x4096x32x128"}),
    .edge_cases = cases_of({"3x17x5x64", "2x9x3x80", "2x9x3x256", "700x2x100x16", "2x3x2x3x2x6"}) +
                  cases_of({"3x17x5x64", "3x17x1x128"}, {{"positions", "shared"}}) +
                  cases_of({"2x9x3x80", "2x9x3x37"}, {{"rotated", "32"}}) +
                  cases_of({"2x9x3x64"}, {{"layout", "padded"}}),
    .case_of = rope_case,
});

}  // namespace
}  // namespace flbench::spec::of_rope
