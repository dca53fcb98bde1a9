// SPDX-License-Identifier: Apache-2.0
// paged_decode_attention: the new queries of each sequence, against keys and values in pages.
// `query` has so many `queries` for one sequence after another.
//
// Kernels see the form that ops_spec/attention/paged_operands.h describes.
#include "ops_spec/attention/paged.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>
#include <c10/util/accumulate.h>

#include "ops_spec/attention/cases.h"
#include "ops_spec/attention/composition.h"
#include "ops_spec/attention/fused.h"
#include "ops_spec/attention/reference.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_attention::paged {
namespace {

enum { Q, K, V, TABLE, LENGTHS, SCALE, WINDOW, SOFTCAP, SINKS, QUERIES };

struct Call {
  explicit Call(Args args)
      : q(args[Q].toTensor()),
        k(args[K].toTensor()),
        v(args[V].toTensor()),
        table(args[TABLE].toTensor()),
        lengths(args[LENGTHS].toTensor()),
        scale(args[SCALE].toOptional<double>()),
        window(std::min<int64_t>(args[WINDOW].toOptional<int64_t>().value_or(INT64_MAX),
                                 attention::MAX_LENGTH)),
        queries(args[QUERIES].toInt()),
        softcap(args[SOFTCAP]),
        sinks(args[SINKS]) {
    TORCH_CHECK(queries > 0, "paged_decode_attention: a sequence has ", queries,
                " queries; give at least 1");
    TORCH_CHECK(q.dim() == 3 && k.dim() == 4 && v.dim() == 4 && q.sym_size(2) == k.sym_size(3) &&
                    k.sym_sizes().slice(0, 3) == v.sym_sizes().slice(0, 3) && k.sym_size(1) > 0 &&
                    (k.sym_size(2) > 0 ? q.sym_size(1) % k.sym_size(2) : q.sym_size(1)) == 0,
                "paged_decode_attention: the shapes are ", q.sym_sizes(), ", ", k.sym_sizes(),
                " and ", v.sym_sizes(),
                "; give [batch, heads, d], [pages, page size, key heads, d] and [pages, page size, "
                "key heads, dv], where the key heads divide the heads");
    TORCH_CHECK(
        table.scalar_type() == at::kInt && lengths.scalar_type() == at::kInt && table.dim() == 2 &&
            lengths.dim() == 1 && table.sym_size(0) * queries == q.sym_size(0) &&
            lengths.sym_size(0) == table.sym_size(0) && table.device() == q.device() &&
            lengths.device() == q.device(),
        "paged_decode_attention: block_table is ", table.scalar_type(), " ", table.sym_sizes(),
        " and lengths is ", lengths.scalar_type(), " ", lengths.sym_sizes(),
        "; give int32 [batch, most pages] and [batch], on ", q.device());
    TORCH_CHECK(window > 0, "paged_decode_attention: window is ", window,
                "; give at least 1, or None");
  }

  /// q or the result, as [batch, heads, queries, channels].
  at::Tensor by_sequence(const at::Tensor& rows) const {
    return queries == 1 ? rows.unsqueeze(2) : rows.unflatten(0, {-1, queries}).transpose(1, 2);
  }

  Terms as_pages() const {
    Terms t{.q = by_sequence(q), .k = k.transpose(1, 2), .v = v.transpose(1, 2), .scale = scale};
    t.set_logits(softcap, sinks);
    return t;
  }

  bool is_extended() const {
    return queries > 1 || !softcap.isNone() || tensor_or_none(sinks).defined();
  }

  /// The most keys that a sequence's queries see between them.
  int64_t reach() const { return window + queries - 1; }

  /// On a GPU, the kernels check instead.
  void check_indices() const {
    if (!table.is_cpu() || is_wrapped(table) || is_wrapped(lengths)) return;
    const auto pages = table.accessor<int32_t, 2>();
    const int64_t size = k.size(1);
    for (int64_t b = 0; b < table.size(0); ++b) {
      const int64_t length = lengths.accessor<int32_t, 1>()[b];
      TORCH_CHECK(length >= 0 && length <= table.size(1) * size, "paged_decode_attention: length ",
                  length, " is out of range; give 0 to ", table.size(1) * size);
      for (int64_t i = std::max<int64_t>(0, length - reach()) / size; i * size < length; ++i) {
        TORCH_CHECK(pages[b][i] >= 0 && pages[b][i] < k.size(0), "paged_decode_attention: page ",
                    pages[b][i], " is out of range; give 0 to ", k.size(0) - 1);
      }
    }
  }

  /// As dense attention with a mask. A sequence's last key stands in for those that it lacks, so
  /// that nothing else in the cache is read.
  Terms gathered() const {
    const int64_t size = k.size(1);
    const int64_t count = k.size(0) > 0 ? std::min(reach(), table.size(1) * size) : 0;
    const at::Tensor ends = lengths.to(at::kLong).unsqueeze(1);
    const at::Tensor keys = (ends - reach()).clamp_min(0) + at::arange(count, ends.options());
    const at::Tensor held = keys.minimum(ends - 1).clamp_min(0);
    const at::Tensor pages =
        at::where(ends > 0, table.gather(1, held.div(size, "floor")), 0).to(at::kLong);
    const auto gather = [&](const at::Tensor& cache) {
      return cache.index(c10::List<std::optional<at::Tensor>>{pages, held.remainder(size)})
          .transpose(1, 2);
    };
    const at::Tensor own = (ends - queries + at::arange(queries, ends.options())).unsqueeze(2);
    Terms t = as_pages();
    t.k = gather(k);
    t.v = gather(v);
    t.mask = keys.unsqueeze(1) <= own;
    if (queries > 1) t.mask = t.mask & (keys.unsqueeze(1) > own - window);
    t.mask = t.mask.unsqueeze(1);
    return t;
  }

  at::Tensor q, k, v, table, lengths;
  std::optional<double> scale;
  int64_t window, queries;
  c10::IValue softcap, sinks;
};

at::Tensor as_tokens(const at::Tensor& by_sequence) {
  return by_sequence.transpose(1, 2).flatten(0, 1);
}

class Decode final : public Primitive {
 public:
  Decode()
      : Primitive({"paged_decode_attention",
                   "(Tensor query, Tensor key_cache, Tensor value_cache, Tensor block_table, "
                   "Tensor lengths, *, float? scale=None, int? window=None, float? softcap=None, "
                   "Tensor? sinks=None, int queries=1) -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    const Call call(args);
    if (call.table.sym_size(1) * call.k.sym_size(1) >= attention::MAX_LENGTH)
      return "a sequence has room for 2^28 keys or more";
    return unless_in_range(call.as_pages());
  }

  const char* kernel_part(Args args) const override {
    return Call(args).is_extended() ? EXTENDED : nullptr;
  }

  Tensors allocate(Args args) const override {
    const Call call(args);
    return {new_rows(call.q, call.v.sym_size(3))};
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    const Call call(args);
    call.check_indices();
    const bool is_empty = call.q.numel() == 0 || call.k.numel() == 0 || call.table.numel() == 0;
    if (is_empty) outputs[0].zero_();
    return is_empty;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Call call(args);
    const Terms t = call.as_pages();
    Operands seen{{as_is(t.q), as_is(t.k), as_is(t.v), as_is(call.table.contiguous()),
                   as_vector(call.lengths)},
                  {as_is(call.by_sequence(outputs[0]))},
                  {as_scalar(t.softmax_scale()), as_scalar(call.window - 1)}};
    if (call.is_extended()) add_logits(t, seen);
    return seen;
  }

  /// It gathers the pages for PyTorch's attention. With one query, a group's heads go as the rows
  /// of one, so that no key is copied for each.
  Tensors stock(Args args) const override {
    const Call call(args);
    if (call.q.is_meta()) return allocate(args);
    if (call.q.numel() == 0) {
      call.check_indices();
      return allocate(args);
    }
    Terms t = gathered(args);
    const bool packs_heads = call.queries == 1 && !t.sinks.defined();
    if (packs_heads) t.q = call.q.unflatten(1, {call.k.size(2), -1});
    const at::Tensor out = attend(t, args, !packs_heads);
    return {(packs_heads ? out.flatten(1, 2) : as_tokens(out)).contiguous()};
  }

  std::vector<Reference> reference(Args args) const override {
    const Reference out = forward_reference(Call(args).gathered())[0];
    return {{as_tokens(out.value), as_tokens(out.slack)}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const Call call(args);
    return RowSlicing{{Q, TABLE, LENGTHS},
                      call.queries == 1 ? 1 : 0,
                      call.table.size(1) * call.k.size(1) * call.k.size(2) * call.k.size(3)};
  }

  /// Each sequence is taken to reach its last page.
  Work work(Args args) const override {
    const Call call(args);
    const auto keys = static_cast<double>(
        std::clamp<int64_t>((call.table.size(1) - 1) * call.k.size(1) + 1, 0, call.window));
    const auto channels =
        static_cast<double>(call.table.size(0) * (call.k.size(3) + call.v.size(3)));
    const auto heads = static_cast<double>(call.q.size(1) * call.queries);
    // Each query has as many keys fewer as there are queries after it.
    const double seen = std::max(keys / 2, keys - static_cast<double>(call.queries - 1) / 2);
    return {channels * (keys * static_cast<double>(call.k.size(2)) + heads) *
                static_cast<double>(call.q.element_size()),
            2 * channels * seen * heads, call.q.scalar_type()};
  }

  /// The time depends on lengths that the host does not see.
  TuningKey tuning_key(Args /*args*/) const override { return {}; }
};

/// Pages lie in a random order, and the sequences end at different places in their last.
Stack arguments(const Problem& problem, InputMaker& make) {
  const std::vector<int64_t>& sizes = problem.shape();
  const int64_t keys = sizes.back();
  const Heads heads(problem, sizes.size() > 1 ? sizes[sizes.size() - 2] : 1);
  const int64_t batches =
      sizes.size() > 2 ? c10::multiply_integers(sizes.begin(), sizes.end() - 2) : 1;
  if (problem.integer_option("page") < 1)
    throw std::invalid_argument("page is under 1; give the keys in a page");
  const int64_t queries = problem.integer_option("queries");
  if (queries < 1)
    throw std::invalid_argument("queries is under 1; give each sequence's new tokens");
  const int64_t size = std::clamp<int64_t>(keys, 1, problem.integer_option("page"));
  const int64_t each = (keys + size - 1) / size;
  const at::Tensor q = make.laid_out(
      make.normal({batches * queries, heads.of_queries, heads.width}).mul_(heads.score_deviation));
  const auto cache = [&](int64_t width) {
    return make.placed(make.normal({batches * each, size, heads.of_keys, width}));
  };
  const at::Tensor k = cache(heads.width);
  const at::Tensor v = cache(heads.value_width);
  const at::Tensor table =
      make.integers({batches * each}, INT64_MAX).argsort().view({batches, each});
  const int64_t in_last = keys == 0 ? 1 : keys - (each - 1) * size;
  const at::Tensor lengths = keys - make.integers({batches}, in_last);
  return {q,
          k,
          v,
          table.to(at::kInt),
          lengths.to(at::kInt),
          heads.scale(make),
          heads.window > 0 ? c10::IValue(heads.window) : c10::IValue(),
          heads.softcap(),
          heads.sinks(make, keys),
          queries};
}

std::vector<Option> options() {
  std::vector<Option> all = head_options();
  all.insert(all.end(), {{"page", "16", {}}, {"queries", "1", {}}});
  return all;
}

std::optional<Params> paged_case(const RecordedCall& call) {
  const TensorShape *q = call.tensor({"query"}), *k = call.tensor({"key_cache"}),
                    *v = call.tensor({"value_cache"}), *table = call.tensor({"block_table"});
  for (const auto& [tensor, rank] : {std::pair(q, 3), {k, 4}, {v, 4}, {table, 2}}) {
    if (tensor == nullptr || tensor->dim() != rank) return std::nullopt;
  }
  std::optional<Params> params = heads_case(call, q, k, v, 2);
  if (!params) return params;
  params->insert({{"shape", shape_name({table->size(0), q->size(1), table->size(1) * k->size(1)})},
                  {"queries", std::to_string(q->size(0) / std::max<int64_t>(1, table->size(0)))},
                  {"page", std::to_string(k->size(1))},
                  {"window", std::to_string(call.integer("window"))}});
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "new queries against a paged cache, on batch x heads x keys",
    .forward = &define<Decode>(),
    .backward = nullptr,
    .options = options(),
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"4x8x1024"}, {{"group", "4"}}),
    // Llama 3 8B's heads.
    .standard_gpu_cases =
        cases_of({"32x32x8192"}, {{"dtype", "bf16"}, {"head", "128"}, {"group", "4"}}),
    .edge_cases = cases_of({"3x8x333"}, {{"group", "4"}, {"head", "128"}}) +
                  cases_of({"2x40x150"}, {{"group", "40"}, {"page", "7"}}) +
                  cases_of({"3x4x333"}, {{"window", "100"}, {"page", "256"}}) +
                  cases_of({"2x2x150"}, {{"head", "192"}, {"value_head", "128"}, {"page", "1"}}) +
                  cases_of({"2x2x150"}, {{"head", "19"}, {"value_head", "256"}}) +
                  cases_of({"3x8x150", "2x8x3"}, {{"queries", "5"}, {"group", "4"}}) +
                  cases_of({"2x4x333"},
                           {{"queries", "40"}, {"group", "2"}, {"window", "100"}, {"page", "7"}}) +
                  cases_of({"3x4x150"}, {{"softcap", "2"}, {"sinks", "yes"}, {"group", "2"}}),
    .gpu_edge_cases =
        cases_of({"70x16x3001", "1x8x40001"}, {{"group", "2"}, {"head", "128"}}) +
        // Pages so long that the sequences' lengths differ widely.
        cases_of({"37x8x4096", "600x2x1500"}, {{"group", "2"}, {"page", "4096"}}) +
        cases_of({"2x8x5001"}, {{"group", "4"},
                                {"head", "256"},
                                {"queries", "7"},
                                {"softcap", "5"},
                                {"sinks", "yes"}}) +
        cases_of({"2x8x3001"},
                 {{"group", "4"}, {"head", "96"}, {"queries", "300"}, {"window", "2000"}}),
    .case_of = paged_case,
});

}  // namespace

Terms gathered(Args args) {
  const Call call(args);
  call.check_indices();
  return call.gathered();
}

at::Tensor attend(const Terms& t, Args args, bool enable_gqa) {
  // PyTorch's fused kernels have no forward-mode gradient, and their rule for vmap fails on a mask.
  const bool is_composed = t.changes_logits() || reason_to_decompose(args) != nullptr;
  return (is_composed ? Composition(t).result().to(t.q.scalar_type())
                      : pytorch_attention(t, enable_gqa))
      .masked_fill(~t.mask.any(-1, true), 0);
}

}  // namespace flbench::spec::of_attention::paged
