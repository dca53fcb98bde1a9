// SPDX-License-Identifier: Apache-2.0
// varlen_attention: sequences that lie end to end in [tokens, heads, channels], each attending to
// its own keys. It also returns lse, as [heads, tokens].
//
// Kernels see the form that ops_spec/attention/kernel_operands.h describes.
#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "ops_spec/attention/cases.h"
#include "ops_spec/attention/composition.h"
#include "ops_spec/attention/fused.h"
#include "ops_spec/attention/reference.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_attention::packed {
namespace {

// The backward has the gradient first, then these, and then out and lse.
enum {
  Q,
  K,
  V,
  OFFSETS,
  K_OFFSETS,
  LONGEST,
  DROPOUT,
  CAUSAL,
  SCALE,
  ALIGN,
  WINDOW,
  SEED,
  DETERMINISTIC,
  SOFTCAP,
  SINKS,
  COUNT
};
enum { OUT = COUNT + 1, LSE };

at::Tensor as_batch(const at::Tensor& tokens) {
  TORCH_CHECK(tokens.dim() == 3, "varlen_attention: an operand is ", tokens.sym_sizes(),
              "; give [tokens, heads, channels]");
  return tokens.unsqueeze(0).transpose(1, 2);
}

at::Tensor as_tokens(const at::Tensor& batch) {
  return batch.transpose(1, 2).squeeze(0);
}

template <class View>
Reference viewed(Reference reference, View view) {
  for (at::Tensor* part : {&reference.value, &reference.slack, &reference.stock_tolerance}) {
    if (part->defined()) *part = view(*part);
  }
  return reference;
}

Terms terms_of(Args args) {
  Terms t{.q = as_batch(args[Q].toTensor()),
          .k = as_batch(args[K].toTensor()),
          .v = as_batch(args[V].toTensor()),
          .q_offsets = args[OFFSETS].toTensor(),
          .k_offsets = tensor_or_none(args[K_OFFSETS]),
          .scale = args[SCALE].toOptional<double>(),
          .is_deterministic =
              args[DETERMINISTIC].toBool() || at::globalContext().deterministicAlgorithms(),
          .longest = args[LONGEST].toOptional<int64_t>().value_or(attention::MAX_LENGTH)};
  if (!t.k_offsets.defined()) t.k_offsets = t.q_offsets;
  t.set_band(args[CAUSAL].toBool(), args[ALIGN], args[WINDOW]);
  t.set_dropout(args[DROPOUT].toDouble(), args[SEED]);
  t.set_logits(args[SOFTCAP], args[SINKS]);
  TORCH_CHECK(
      t.q.sym_size(3) == t.k.sym_size(3) &&
          t.k.sym_sizes().slice(0, 3) == t.v.sym_sizes().slice(0, 3) && t.k.sym_size(1) > 0 &&
          t.q.sym_size(1) % t.k.sym_size(1) == 0,
      "varlen_attention: the shapes are ", args[Q].toTensor().sym_sizes(), ", ",
      args[K].toTensor().sym_sizes(), " and ", args[V].toTensor().sym_sizes(),
      "; give [queries, heads, d], [keys, key heads, d] and [keys, key heads, dv], where the "
      "key heads divide the heads");
  TORCH_CHECK(t.q.dtype() == t.k.dtype() && t.q.dtype() == t.v.dtype() && t.q.is_floating_point(),
              "varlen_attention: the operands are ", t.q.dtype(), ", ", t.k.dtype(), " and ",
              t.v.dtype(), "; give one floating type");
  for (const at::Tensor& offsets : {t.q_offsets, t.k_offsets}) {
    TORCH_CHECK(
        offsets.scalar_type() == at::kInt && offsets.dim() == 1 && offsets.sym_size(0) > 0 &&
            offsets.sym_size(0) == t.q_offsets.sym_size(0) && offsets.device() == t.q.device(),
        "varlen_attention: cu_seqlens is ", offsets.scalar_type(), " ", offsets.sym_sizes(), " on ",
        offsets.device(), "; give an int32 for each sequence and one more, on ", t.q.device());
  }
  TORCH_CHECK(t.longest >= 0,
              "varlen_attention: max_seqlen is negative; give the longest length, or None");
  return t;
}

/// Joins what `compute(sequence)` gives for each, along the rows.
template <class Compute>
Tensors by_sequence(const Terms& t, size_t results, Compute compute) {
  std::vector<std::vector<at::Tensor>> parts(results);
  for (const Terms& sequence : t.sequences()) {
    const Tensors own = compute(sequence);
    for (size_t i = 0; i < results; ++i)
      parts[i].push_back(own[i].dim() == 4 ? as_tokens(own[i]).to(t.q.dtype())
                                           : own[i][0].to(at::kFloat));
  }
  Tensors joined;
  for (const std::vector<at::Tensor>& all : parts)
    joined.push_back(at::cat(all, all[0].dim() == 3 ? 0 : 1).contiguous());
  return joined;
}

/// FlashAttention where it takes the call. Otherwise a loop, which waits to read the offsets.
Tensors pytorch_forward(const Terms& t) {
  if (const auto fused = fused_forward(t))
    return {as_tokens((*fused)[0]).contiguous(), (*fused)[1][0].contiguous()};
  return by_sequence(t, 2, [](const Terms& one) {
    if (auto fused = fused_forward(one)) return *fused;
    const Composition all(one);
    return Tensors{all.result(), all.lse};
  });
}

/// What both passes share. `FIRST` is the query's place.
template <size_t FIRST>
class Pass : public Primitive {
 public:
  using Primitive::Primitive;

  static Terms terms(Args args) {
    Terms t = terms_of(args.slice(FIRST));
    if (FIRST == 0) return t;
    t.dout = as_batch(args[0].toTensor());
    t.out = as_batch(args[OUT].toTensor());
    t.lse = args[LSE].toTensor().unsqueeze(0);
    check_saved("varlen_attention_backward", t);
    return t;
  }

  const char* unsupported_reason(Args args) const override { return unless_in_range(terms(args)); }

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
    const Terms t = terms(args);
    if (t.q.is_cpu()) t.check_offsets();
    if (FIRST == 0) return operands_of(t, {as_batch(outputs[0]), outputs[1]});
    return operands_of(
        t, {as_batch(outputs[0]), as_batch(outputs[1]), as_batch(outputs[2]), {}, outputs[3]});
  }

  /// The harness shuffles every input.
  void recompute_saved(Stack& args) const override {
    for (const size_t place : {FIRST + OFFSETS, FIRST + K_OFFSETS}) {
      if (args[place].isTensor()) args[place] = std::get<0>(args[place].toTensor().sort());
    }
    if (FIRST == 0) return;
    const Terms t = terms(args);
    const Tensors results = exact_results(t);
    args[OUT] = as_tokens(results[0]).to(t.q.scalar_type());
    args[LSE] = results[1][0].to(at::kFloat);
  }

  std::optional<RowSlicing> row_slicing(Args /*args*/) const override {
    return RowSlicing{{FIRST + Q}, 0, 1};
  }

  Work work(Args args) const override { return work_of(terms(args)); }

  /// The time depends on lengths that the host does not see.
  TuningKey tuning_key(Args /*args*/) const override { return {}; }
};

class Backward final : public Pass<1> {
 public:
  Backward()
      : Pass({"varlen_attention_backward",
              "(Tensor grad_output, Tensor query, Tensor key, Tensor value, Tensor cu_seqlens, "
              "Tensor? cu_seqlens_k, int? max_seqlen, float dropout_p, bool is_causal, float? "
              "scale, "
              "str align, int[2] window_size, Tensor? seed, bool deterministic, float? softcap, "
              "Tensor? sinks, Tensor output, "
              "Tensor lse) -> (Tensor, Tensor, Tensor, Tensor)"}) {}

  Tensors allocate(Args args) const override {
    Tensors results;
    for (const c10::IValue& arg : args.slice(1, 3))
      results.push_back(new_tensor(arg.toTensor().sym_sizes(), arg.toTensor().options()));
    results.push_back(new_dsinks(terms(args)));
    return results;
  }

  Tensors stock(Args args) const override {
    const Terms t = terms(args);
    if (auto fused = fused_backward(t)) {
      for (at::Tensor& gradient : *fused) gradient = as_tokens(gradient).contiguous();
      fused->emplace_back();
      return *fused;
    }
    std::vector<at::Tensor> shares;
    Tensors results = by_sequence(t, 3, [&](const Terms& one) {
      const Tensors own = Composition(one).gradients(one.dout);
      shares.push_back(own.back());
      return own;
    });
    results.push_back(t.sinks.defined() ? laid_out_as(new_dsinks(t), at::cat(shares, 1))
                                        : at::Tensor());
    return results;
  }

  std::optional<Tape> record_stock(Args args) const override {
    Stack forward = args.slice(1, COUNT).vec();
    Tensors leaves;
    for (const size_t place : {Q, K, V}) forward[place] = leaves.emplace_back(leaf(forward[place]));
    leaves.emplace_back();  // the sinks
    return Tape{{pytorch_forward(terms_of(forward))[0]}, {args[0].toTensor()}, leaves};
  }

  std::vector<Reference> reference(Args args) const override {
    const std::vector<Reference> all = backward_reference(terms(args), false);
    return {viewed(all[0], as_tokens), viewed(all[1], as_tokens), viewed(all[2], as_tokens),
            all[4]};
  }
};

const Primitive& BACKWARD = define<Backward>();

class Forward final : public Pass<0> {
 public:
  Forward()
      : Pass({.name = "varlen_attention",
              .signature =
                  "(Tensor query, Tensor key, Tensor value, Tensor cu_seqlens, "
                  "Tensor? cu_seqlens_k=None, int? max_seqlen=None, *, float dropout_p=0.0, "
                  "bool is_causal=False, float? scale=None, str align=\"bottom_right\", "
                  "int[2] window_size=[-1, -1], Tensor? seed=None, bool deterministic=False, "
                  "float? softcap=None, Tensor? sinks=None) "
                  "-> (Tensor, Tensor)",
              .derivative = derivative_with_saved(BACKWARD, COUNT, {Q, K, V, SINKS}),
              .saved_results = 1}) {}

  Tensors allocate(Args args) const override {
    const Terms t = terms(args);
    return {new_rows(args[Q].toTensor(), t.v.sym_size(3)),
            new_tensor(t.q.sym_sizes().slice(1, 2), t.q.options().dtype(at::kFloat))};
  }

  Tensors stock(Args args) const override {
    // The loop reads the offsets, which a shape-only call has not got.
    return args[Q].toTensor().is_meta() ? allocate(args) : pytorch_forward(terms(args));
  }

  std::vector<Reference> reference(Args args) const override {
    const std::vector<Reference> all = forward_reference(terms(args));
    return {viewed(all[0], as_tokens),
            viewed(all[1], [](const at::Tensor& lse) { return lse[0]; })};
  }
};

/// Lengths that are spread evenly up to the longest, with short and long ones in turn.
std::vector<int32_t> spread_offsets(int64_t sequences, int64_t longest) {
  std::vector<int32_t> offsets = {0};
  if (sequences * longest >= attention::MAX_LENGTH || sequences >= 1 << 22)
    throw std::invalid_argument("there are too many tokens; choose fewer or shorter sequences");
  for (int64_t i = 0; i < sequences; ++i) {
    const int64_t rank = i % 2 == 0 ? sequences - i / 2 : i / 2 + 1;
    offsets.push_back(offsets.back() + static_cast<int32_t>(longest * rank / sequences));
  }
  return offsets;
}

Stack arguments(const Problem& problem, InputMaker& make) {
  const Case c(problem, make);
  if (c.heads.of_keys == 0) throw std::invalid_argument("there are no heads; give at least one");
  const std::vector<int32_t> queries = spread_offsets(c.batches, c.queries);
  const std::vector<int32_t> keys = spread_offsets(c.batches, c.keys);
  const at::Tensor q =
      make.laid_out(make.normal({queries.back(), c.heads.of_queries, c.heads.width})
                        .mul_(c.heads.score_deviation));
  const at::Tensor k = make.placed(make.normal({keys.back(), c.heads.of_keys, c.heads.width}));
  const at::Tensor v =
      make.placed(make.normal({keys.back(), c.heads.of_keys, c.heads.value_width}));
  const auto placed = [&](const std::vector<int32_t>& offsets) -> c10::IValue {
    return at::tensor(offsets, at::kInt).to(q.device());
  };
  Stack args = {
      q,
      k,
      v,
      placed(queries),
      c.queries == c.keys ? c10::IValue() : placed(keys),
      std::max(c.queries, c.keys),
      c.dropout,
      c.is_causal,
      c.heads.scale(make),
      c.queries == c.keys || (!c.is_causal && c.heads.window == 0) ? "bottom_right" : c.align,
      c.window_size,
      c.seed,
      c.is_deterministic,
      c.heads.softcap(),
      c.heads.sinks(make, c.keys)};
  if (!problem.is_backward()) return args;
  const at::Tensor dout = make.normal({q.size(0), q.size(1), c.heads.value_width});
  args.insert(args.begin(), make.placed(dout));
  args.insert(args.end(),
              {dout.new_zeros(dout.sizes()), q.new_zeros({q.size(1), q.size(0)}, at::kFloat)});
  return args;
}

/// As many sequences and tokens.
std::optional<Params> packed_case(const RecordedCall& call) {
  std::optional<Params> params = attention_case(call, 3, "bottom_right");
  const int64_t count = packed_sequences(call);
  if (!params || count < 1) return std::nullopt;
  const auto longest = [&](std::string_view name) -> int64_t {
    return std::llround(2.0 * static_cast<double>(call.tensor({name})->size(0)) /
                        static_cast<double>(count + 1));
  };
  (*params)["shape"] =
      shape_name({count, call.tensor({"query"})->size(1), longest("query"), longest("key")});
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "packed attention, on sequences x heads x most queries x most keys",
    .forward = &define<Forward>(),
    .backward = &BACKWARD,
    .options = attention_options(),
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"4x4x256x256"}, {{"causal", "top_left"}}),
    .standard_gpu_cases =
        cases_of({"32x8x4096x4096"}, {{"dtype", "bf16"}, {"head", "128"}, {"causal", "top_left"}}),
    // With more sequences than rows, some are empty.
    .edge_cases = attention_edge_cases() + cases_of({"9x2x5x5", "9x2x40x3", "9x2x3x40"}),
    .gpu_edge_cases =
        gpu_attention_edge_cases() + cases_of({"300x2x200x200"}, {{"causal", "top_left"}}),
    .case_of = packed_case,
    .implied_arguments = {"max_seqlen"},
});

}  // namespace
}  // namespace flbench::spec::of_attention::packed
