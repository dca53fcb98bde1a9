// SPDX-License-Identifier: Apache-2.0
// scaled_dot_product_attention: PyTorch's arguments, and after them those that only ours has.
//
// Kernels see the form that ops_spec/attention/kernel_operands.h describes.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/randint.h>
#include <fmt/format.h>

#include <bit>

#include "backends/routing/kernel_table.h"
#include "ops_spec/attention/case_masks.h"
#include "ops_spec/attention/composition.h"
#include "ops_spec/attention/default_route.h"
#include "ops_spec/attention/fused.h"
#include "ops_spec/attention/reference.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_attention::dense {
namespace {

// The backward has the gradient first, then these, and then out, lse and what is wanted.
enum {
  Q,
  K,
  V,
  MASK,
  DROPOUT,
  CAUSAL,
  SCALE,
  GQA,
  ALIGN,
  WINDOW,
  SEED,
  DETERMINISTIC,
  SOFTCAP,
  SINKS,
  COUNT
};
enum { OUT = COUNT + 1, LSE, WANTED };

Terms terms_of(Args args) {
  Terms t{.q = args[Q].toTensor(),
          .k = args[K].toTensor(),
          .v = args[V].toTensor(),
          .mask = tensor_or_none(args[MASK]),
          .scale = args[SCALE].toOptional<double>(),
          .is_deterministic =
              args[DETERMINISTIC].toBool() || at::globalContext().deterministicAlgorithms()};
  t.set_band(args[CAUSAL].toBool(), args[ALIGN], args[WINDOW]);
  t.set_dropout(args[DROPOUT].toDouble(), args[SEED]);
  t.set_logits(args[SOFTCAP], args[SINKS]);
  return t;
}

/// PyTorch broadcasts, or rejects, whatever this objects to.
const char* unless_regular(const Terms& t, bool enable_gqa) {
  for (const at::Tensor& tensor : {t.q, t.k, t.v}) {
    if (tensor.is_nested() || tensor.layout() != at::kStrided || tensor.dim() != 4)
      return "operands are not [batch, heads, rows, channels]";
  }
  const c10::SymInt heads = t.q.sym_size(1);
  const c10::SymInt key_heads = t.k.sym_size(1);
  const bool are_grouped =
      heads == key_heads ||
      (heads > 0 && key_heads > 0 && (enable_gqa ? heads % key_heads == 0 : key_heads == 1));
  if (!are_grouped || t.q.sym_size(0) != t.k.sym_size(0) || t.q.sym_size(3) != t.k.sym_size(3) ||
      t.k.sym_sizes().slice(0, 3) != t.v.sym_sizes().slice(0, 3)) {
    return "the operands' shapes differ";
  }
  if (t.mask.defined()) {
    const at::ScalarType dtype = t.mask.scalar_type();
    if (dtype != at::kBool && dtype != at::kFloat && dtype != t.q.scalar_type())
      return "the mask is not bool, f32 or of the query's type";
    if (t.mask.is_nested() ||
        !at::is_expandable_to(t.mask.sym_sizes(),
                              {t.q.sym_size(0), heads, t.q.sym_size(2), t.k.sym_size(2)}))
      return "the mask does not broadcast to the scores";
  }
  return unless_in_range(t);
}

/// Whether PyTorch has arguments for all that the call asks.
bool is_pytorchs(const Terms& t) {
  return t.has_plain_band() && !t.seed.defined() && !t.changes_logits();
}

/// What both passes share. `FIRST` is the query's place.
template <size_t FIRST>
class Pass : public Primitive {
 public:
  using Primitive::Primitive;

  static Terms terms(Args args) {
    Terms t = terms_of(args.slice(FIRST));
    if (FIRST == 0) return t;
    t.dout = args[0].toTensor();
    t.out = args[OUT].toTensor();
    t.lse = args[LSE].toTensor();
    return t;
  }

  const char* unsupported_reason(Args args) const override {
    return unless_regular(terms(args), args[FIRST + GQA].toBool());
  }

  const char* aten_unsupported_reason(Args args) const override {
    return unless_pytorch_has_arguments(terms(args));
  }

  const char* kernel_part(Args args) const override {
    return kernel_part_for(args[FIRST + SOFTCAP], args[FIRST + SINKS]);
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    return finish_without_pairs(terms(args), outputs);
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return operands_of(terms(args), outputs);
  }

  /// Dropout and sinks depend on where a head lies, and grouped heads are summed.
  std::optional<RowSlicing> row_slicing(Args args) const override {
    const Terms t = terms(args);
    const bool is_grouped = t.q.size(1) != t.k.size(1) || t.sinks.defined();
    std::vector<size_t> cut = {FIRST + Q, FIRST + K, FIRST + V, FIRST + MASK};
    if (FIRST > 0) cut.insert(cut.end(), {0, OUT, LSE});
    return RowSlicing{cut,
                      t.dropout > 0 ? 0
                      : is_grouped  ? 1
                                    : 2,
                      (is_grouped ? t.q.size(1) : 1) * (t.q.size(2) + t.k.size(2)) * t.q.size(3)};
  }

  Work work(Args args) const override { return work_of(terms(args)); }

  /// A mask's cost depends on how it broadcasts, so no timing stands for another.
  TuningKey tuning_key(Args args) const override {
    const Terms t = terms(args);
    if (t.q.numel() == 0 || t.mask.defined() || t.dropout > 0 || !t.has_plain_band() ||
        t.is_deterministic || t.q.stride(3) != 1) {
      return {};
    }
    if (has_chosen_backend()) return {};
    const auto rough = [](int64_t size) { return std::bit_ceil(static_cast<uint64_t>(size)); };
    return {
        name(), dtype_name(t.q.scalar_type()),
        fmt::format(
            "{}x{}x{} {}/{}{}{}", rough(t.q.size(0) * t.q.size(1)), rough(t.q.size(2)),
            rough(t.k.size(2)), t.q.size(3), t.v.size(3), t.is_banded() ? " causal" : "",
            t.q.size(1) > t.k.size(1) ? fmt::format(" group {}", t.q.size(1) / t.k.size(1)) : "")};
  }
};

class Backward final : public Pass<1> {
 public:
  Backward()
      : Pass({"scaled_dot_product_attention_backward",
              "(Tensor grad_output, Tensor query, Tensor key, Tensor value, Tensor? attn_mask, "
              "float dropout_p, bool is_causal, float? scale, bool enable_gqa, str align, "
              "int[2] window_size, Tensor? seed, bool deterministic, float? softcap, Tensor? "
              "sinks, Tensor output, Tensor lse, "
              "bool[5] output_mask) -> (Tensor, Tensor, Tensor, Tensor, Tensor)"}) {}

  /// The mask's gradient has a value for every score. Autograd sums it to the mask's shape.
  Tensors allocate(Args args) const override {
    const Terms t = terms(args);
    check_saved(name(), t);
    const auto like = [](const at::Tensor& tensor) { return new_rows(tensor, tensor.sym_size(3)); };
    return {like(t.q), like(t.k), like(t.v),
            wants_mask(args) ? t.mask.new_zeros_symint({t.q.sym_size(0), t.q.sym_size(1),
                                                        t.q.sym_size(2), t.k.sym_size(2)})
                             : at::Tensor(),
            new_dsinks(t)};
  }

  Tensors stock(Args args) const override {
    const Terms t = terms(args);
    Tensors results = allocate(args);
    const std::optional<Tensors> fused = fused_backward(t);
    const Tensors found = fused ? *fused : Composition(t).gradients(t.dout);
    for (size_t i = 0; i < found.size(); ++i) {
      if (results[i].defined()) results[i] = laid_out_as(results[i], found[i]);
    }
    return results;
  }

  std::optional<Tape> record_stock(Args args) const override {
    Terms t = terms(args);
    for (at::Tensor* tensor : {&t.q, &t.k, &t.v}) *tensor = leaf(*tensor);
    if (wants_mask(args)) t.mask = leaf(t.mask);
    return Tape{{pytorch_attention(t, args[1 + GQA].toBool())},
                {on_boundary(t.dout)},
                {t.q, t.k, t.v, wants_mask(args) ? t.mask : at::Tensor(), at::Tensor()}};
  }

  std::vector<Reference> reference(Args args) const override {
    return backward_reference(terms(args), wants_mask(args));
  }

  void recompute_saved(Stack& args) const override {
    const Terms t = terms(args);
    const Tensors results = exact_results(t);
    args[OUT] = results[0].to(t.q.scalar_type());
    args[LSE] = results[1].to(at::kFloat);
  }

 private:
  static bool wants_mask(Args args) {
    return args[WANTED].toListRef()[MASK].toBool() && tensor_or_none(args[1 + MASK]).defined() &&
           args[1 + MASK].toTensor().is_floating_point();
  }
};

Derivative derivative_by(const Primitive& backward) {
  Derivative derivative = derivative_with_saved(backward, COUNT, {Q, K, V, MASK, SINKS});
  derivative.arguments.push_back({Source::Wanted});
  return derivative;
}

const Primitive& BACKWARD = define<Backward>();

class Forward final : public Pass<0> {
 public:
  Forward()
      : Pass({.name = "scaled_dot_product_attention",
              .signature =
                  "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
                  "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, "
                  "bool enable_gqa=False, str align=\"top_left\", int[2] window_size=[-1, -1], "
                  "Tensor? seed=None, bool deterministic=False, float? softcap=None, Tensor? "
                  "sinks=None) -> (Tensor, Tensor)",
              .aten = {"scaled_dot_product_attention", "", true},
              .derivative = derivative_by(BACKWARD),
              .saved_results = 1,
              .stock_saves = false}) {}

  Stack from_aten(Args args) const override {
    Stack all = args.vec();
    all.insert(all.end(), {"top_left", std::vector<int64_t>{-1, -1}, c10::IValue(), false,
                           c10::IValue(), c10::IValue()});
    return all;
  }

  void prepare_composite_call(Stack& args) const override {
    if (args[DROPOUT].toDouble() > 0)
      args[SEED] = at::randint(INT64_MAX, {1}, args[Q].toTensor().options().dtype(at::kLong));
  }

  Tensors allocate(Args args) const override {
    const Terms t = terms(args);
    return {new_rows(t.q, t.v.sym_size(3)), new_lse(t.q)};
  }

  Tensors stock(Args args) const override {
    const Terms t = terms(args);
    // PyTorch's fused kernels have no forward-mode gradient, their rule for vmap fails on a mask,
    // and their backward does not know of is_coarse(). A decomposed call avoids them for these.
    const bool has_mask = t.mask.defined() || (t.is_banded() && !t.has_plain_band());
    const bool avoids_fused = t.dropout == 0 && reason_to_decompose(args) != nullptr &&
                              (has_mask || is_forward_mode({t.q, t.k, t.v})) &&
                              unsupported_reason(args) == nullptr;
    const at::Tensor out = t.seed.defined() || t.changes_logits() || avoids_fused
                               ? Composition(t).result().to(t.q.scalar_type())
                               : pytorch_attention(t, args[GQA].toBool());
    return {out, out.is_nested() ? at::Tensor() : new_lse(out)};
  }

  std::vector<Reference> reference(Args args) const override {
    return forward_reference(terms(args));
  }

  std::string_view untuned_variant(Args args) const override {
    const Terms t = terms(args);
    const bool is_stocks =
        is_pytorchs(t) && !args[DETERMINISTIC].toBool() &&
        (unless_regular(t, args[GQA].toBool()) != nullptr || !is_ahead_of_pytorch(t));
    return is_stocks ? routing::STOCK : routing::OPTIMIZED;
  }

 private:
  static at::Tensor new_lse(const at::Tensor& rows) {
    return rows.new_empty_symint(rows.sym_sizes().slice(0, rows.dim() - 1), at::kFloat);
  }
};

Stack arguments(const Problem& problem, InputMaker& make) {
  const Case c(problem, make);
  const auto rows = [&](int64_t heads, int64_t count, int64_t width) {
    return problem.option("order") == "bhsd"
               ? make.normal({c.batches, heads, count, width})
               : make.normal({c.batches, count, heads, width}).transpose(1, 2);
  };
  const at::Tensor q = make.laid_out(
      rows(c.heads.of_queries, c.queries, c.heads.width).mul_(c.heads.score_deviation));
  const at::Tensor k = make.placed(rows(c.heads.of_keys, c.keys, c.heads.width));
  const at::Tensor v = make.placed(rows(c.heads.of_keys, c.keys, c.heads.value_width));
  const std::string& kind = problem.option("mask");
  const c10::IValue mask = new_mask(kind, c, q, make);
  Stack args = {q,
                k,
                v,
                mask,
                c.dropout,
                c.is_causal,
                c.heads.scale(make),
                c.heads.of_keys != c.heads.of_queries,
                c.align,
                c.window_size,
                c.seed,
                c.is_deterministic,
                c.heads.softcap(),
                c.heads.sinks(make, c.keys)};
  if (!problem.is_backward()) return args;
  args.insert(args.begin(), make.placed(rows(c.heads.of_queries, c.queries, c.heads.value_width)));
  args.insert(args.end(), {new_rows(q, c.heads.value_width).zero_(),
                           q.new_zeros(q.sizes().slice(0, 3), at::kFloat),
                           c10::List<bool>{true, true, true, kind == "bias", c.heads.has_sinks}});
  return args;
}

std::vector<Option> options() {
  std::vector<Option> all = attention_options();
  all.insert(all.end(), {mask_option(), {"order", "bhsd", {"bhsd", "bshd"}}});
  return all;
}

std::vector<Params> standard(const char* shape, Params options) {
  options["dtype"] = "bf16";
  return cases_of({shape}, options);
}

/// Each kind of mask and each way of decoding, for each class of head.
std::vector<Params> gpu_dense_edge_cases() {
  std::vector<Params> cases;
  for (const auto& [head, value_head] : {std::pair("64", "0"),
                                         {"72", "0"},
                                         {"96", "0"},
                                         {"128", "0"},
                                         {"192", "128"},
                                         {"256", "0"}}) {
    const auto with = [&](Params options) {
      options.insert({{"head", head}, {"value_head", value_head}});
      return options;
    };
    cases = cases + cases_of({"2x4x901x1003"}, with({{"mask", "blocks"}, {"group", "2"}})) +
            cases_of({"5x8x333x333"},
                     with({{"mask", "keys"}, {"group", "4"}, {"causal", "top_left"}})) +
            cases_of({"3x4x555x555"}, with({{"mask", "padding"}})) +
            cases_of({"2x4x301x264"}, with({{"mask", "bias"}, {"group", "2"}})) +
            cases_of({"3x4x264x301"}, with({{"mask", "shared_bias"},
                                            {"softcap", "5"},
                                            {"sinks", "yes"},
                                            {"dropout_pct", "20"}})) +
            cases_of({"2x8x1x3001", "1x8x16x1500", "40x8x3x70"},
                     with({{"group", "8"}, {"causal", "bottom_right"}})) +
            cases_of({"3x6x7x2500"},
                     with({{"group", "3"}, {"mask", "keys"}, {"softcap", "5"}, {"sinks", "yes"}}));
  }
  return cases + cases_of({"2x4x2x2000"}, {{"mask", "padding"}}) +
         cases_of({"2x4x5x2000"}, {{"mask", "blocks"}, {"group", "2"}}) +
         cases_of({"1x4x50x5000"}, {{"causal", "bottom_right"}, {"window", "3000"}}) +
         cases_of({"1x1x130x140001", "1x1x140001x130"}, {{"mask", "blocks"}});
}

std::optional<Params> dense_case(const RecordedCall& call) {
  std::optional<Params> params = attention_case(call, 4, "top_left");
  if (!params) return params;
  const TensorShape& q = *call.tensor({"query"});
  (*params)["shape"] = shape_name({q.size(0), q.size(1), q.size(2), call.tensor({"key"})->size(2)});
  (*params)["order"] = q.stride(1) < q.stride(2) ? "bshd" : "bhsd";
  if (const TensorShape* mask = call.tensor({"attn_mask", "attn_bias"}))
    (*params)["mask"] = mask->requires_grad                                       ? "bias"
                        : mask->dim() > 1 && mask->size(-2) == 1 && q.size(2) > 1 ? "keys"
                                                                                  : "bool";
  return params;
}

std::vector<std::string> fused_aten_operators() {
  std::vector<std::string> names;
  for (const std::string kernel :
       {"flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention"}) {
    names.push_back("_scaled_dot_product_" + kernel);
    names.push_back(names.back() + "_backward");
  }
  return names;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "attention, on batch x heads x queries x keys",
    .forward = &define<Forward>(),
    .backward = &BACKWARD,
    .options = options(),
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"1x4x256x256"}),
    .standard_gpu_cases =
        standard("4x16x4096x4096", {{"head", "128"}}) +
        standard("4x16x4096x4096", {{"head", "128"}, {"causal", "top_left"}}) +
        standard("4x32x4096x4096", {{"causal", "top_left"}}) +
        standard("4x16x4096x4096",
                 {{"head", "192"}, {"value_head", "128"}, {"causal", "top_left"}}),
    .edge_cases = attention_edge_cases() +
                  cases_of({"2x2x70x131", "2x2x70x2"}, {{"mask", "bool"}}) +
                  cases_of({"2x2x131x131", "1x1x4x4"}, {{"mask", "padding"}}) +
                  cases_of({"2x4x70x131"}, {{"mask", "bias"}, {"group", "2"}}) +
                  cases_of({"2x2x131x70"}, {{"mask", "bias"}, {"causal", "top_left"}}) +
                  cases_of({"2x2x70x131"}, {{"mask", "bool"}, {"causal", "bottom_right"}}) +
                  cases_of({"3x2x70x131"}, {{"mask", "keys"}}) +
                  cases_of({"2x2x70x70"}, {{"mask", "padding"}, {"sinks", "yes"}}) +
                  cases_of({"2x2x70x131"}, {{"mask", "bias"}, {"softcap", "2"}}) +
                  cases_of({"2x4x70x131"}, {{"order", "bshd"}, {"group", "2"}}),
    .gpu_edge_cases = gpu_attention_edge_cases() + gpu_dense_edge_cases() +
                      cases_of({"300x250x3x5"}) +
                      cases_of({"2x8x1100x1100"}, {{"order", "bshd"}, {"head", "128"}}),
    .case_of = dense_case,
    .also_stands_for = fused_aten_operators(),
    .is_captured_on_request = true,
});

}  // namespace
}  // namespace flbench::spec::of_attention::dense
