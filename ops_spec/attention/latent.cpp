// SPDX-License-Identifier: Apache-2.0
// mla_decode_attention: multi-head latent attention against a paged cache. All heads share one
// latent row for each token. That row is the key, and its first `value_width` channels the value.
//
// Kernels see the form that ops_spec/attention/paged_operands.h describes, with one key head, and v
// as a view of k. A call with several queries comes under the same name, in the extended form.
#include <c10/util/accumulate.h>

#include "backends/device/backing_device.h"
#include "backends/routing/kernel_table.h"
#include "ops_spec/attention/paged.h"
#include "ops_spec/attention/reference.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_attention::latent {
namespace {

enum { Q, CACHE, TABLE, LENGTHS, SCALE, VALUE_WIDTH, QUERIES };

/// DeepSeek's: 512 channels of the latent, and 64 that have the rotary embedding.
constexpr int64_t WIDTH = 576, USUAL_VALUE_WIDTH = 512;

const Primitive& paged_primitive() {
  static const Primitive& primitive = primitive_named("paged_decode_attention");
  return primitive;
}

/// The same call of paged_decode_attention.
Stack as_paged(Args args) {
  const at::Tensor& q = args[Q].toTensor();
  const at::Tensor& cache = args[CACHE].toTensor();
  const int64_t value_width = args[VALUE_WIDTH].toInt();
  TORCH_CHECK_VALUE(q.dim() == 3 && cache.dim() == 3 && q.sym_size(2) == cache.sym_size(2),
                    "mla_decode_attention: the shapes are ", q.sym_sizes(), " and ",
                    cache.sym_sizes(),
                    "; give [batch, heads, width] and [pages, page size, width]");
  TORCH_CHECK_VALUE(value_width > 0 && q.sym_size(2) >= value_width,
                    "mla_decode_attention: value_width is ", value_width, "; give 1 to ",
                    q.sym_size(2));
  const at::Tensor keys = cache.unsqueeze(2);
  return {q,
          keys,
          keys.narrow(3, 0, value_width),
          args[TABLE],
          args[LENGTHS],
          args[SCALE],
          {},
          {},
          {},
          args[QUERIES]};
}

/// As dense attention with one head, whose rows are all of a sequence's queries and heads. So no
/// key is copied for each head, and the values are a view of the keys.
Terms as_one_head(Args args) {
  constexpr size_t VALUES = 2;
  Stack call = as_paged(args);
  call[VALUES] = call[VALUES].toTensor().narrow(3, 0, 0);
  Terms t = paged::gathered(call);
  t.mask = t.mask.repeat_interleave(t.q.size(1), 2);
  t.q = t.q.transpose(1, 2).flatten(1, 2).unsqueeze(1);
  t.v = t.k.narrow(3, 0, args[VALUE_WIDTH].toInt());
  return t;
}

at::Tensor as_result(const at::Tensor& rows, Args args) {
  const at::Tensor& q = args[Q].toTensor();
  return rows.reshape({q.size(0), q.size(1), rows.size(3)}).contiguous();
}

class Decode final : public Primitive {
 public:
  Decode()
      : Primitive({"mla_decode_attention",
                   "(Tensor query, Tensor cache, Tensor block_table, Tensor lengths, *, float? "
                   "scale=None, int value_width=512, int queries=1) -> Tensor"}) {}

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& q = args[Q].toTensor();
    const at::Tensor& cache = args[CACHE].toTensor();
    const at::Tensor& table = args[TABLE].toTensor();
    if (q.dim() != 3 || cache.dim() != 3 || table.dim() != 2) return "its ranks are wrong";
    if (table.sym_size(1) * cache.sym_size(1) >= attention::MAX_LENGTH ||
        q.sym_size(0) * q.sym_size(1) >= attention::MAX_LENGTH)
      return "it has 2^28 heads, or room for so many keys";
    return unless_one_float_type(q, {cache});
  }

  Tensors allocate(Args args) const override { return paged_primitive().allocate(as_paged(args)); }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    return paged_primitive().finish_if_empty(as_paged(args), outputs);
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    Stack aligned = args.vec();
    aligned[Q] = aligned_operand(args[Q].toTensor()).tensor;
    return paged_primitive().operands(as_paged(aligned), outputs);
  }

  Tensors stock(Args args) const override {
    const at::Tensor& q = args[Q].toTensor();
    if (q.is_meta() || q.numel() == 0) return allocate(args);
    return {as_result(paged::attend(as_one_head(args), args, false), args)};
  }

  std::vector<Reference> reference(Args args) const override {
    const Reference out = forward_reference(as_one_head(args))[0];
    return {{as_result(out.value, args), as_result(out.slack, args)}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    std::optional<RowSlicing> rows = paged_primitive().row_slicing(as_paged(args));
    if (rows) rows->arguments = {Q, TABLE, LENGTHS};
    return rows;
  }

  /// The values are read with the keys.
  Work work(Args args) const override {
    Work work = paged_primitive().work(as_paged(args));
    const auto width = static_cast<double>(args[Q].toTensor().size(2));
    work.bytes *= width / (width + static_cast<double>(args[VALUE_WIDTH].toInt()));
    return work;
  }

  TuningKey tuning_key(Args /*args*/) const override { return {}; }

  std::string_view untuned_variant(Args args) const override {
    const at::Tensor& q = args[Q].toTensor();
    return !is_on_gpu(q) || (q.element_size() == 2 && device::has_wgmma(q.device()))
               ? routing::OPTIMIZED
               : routing::STOCK;
  }
};

/// A shape of rank 3 is batch x heads x keys. A head is so wide that any other is cut down to that.
Stack arguments(const Problem& problem, InputMaker& make) {
  std::vector<int64_t> sizes = problem.shape();
  if (sizes.size() != 3) {
    const int64_t rows = c10::multiply_integers(sizes.begin(), sizes.end() - 1);
    sizes = {2, std::min<int64_t>(rows, 70), std::min<int64_t>(sizes.back(), 200)};
  }
  const auto [batch, heads, keys] = std::to_array({sizes[0], sizes[1], sizes[2]});
  const int64_t queries = problem.integer_option("queries");
  const int64_t page = problem.integer_option("page");
  if (queries < 1 || page < 1) throw std::invalid_argument("give a page and queries of 1 or more");
  const int64_t pages = (keys + page - 1) / page;
  const double deviation = problem.option("values") == "peaked" ? 12 : 3;
  const at::Tensor q = make.laid_out(make.normal({batch * queries, heads, WIDTH}) * deviation);
  const at::Tensor cache = make.normal({batch * pages, page, WIDTH});
  const at::Tensor table = make.integers({batch * pages}, INT64_MAX).argsort().view({batch, pages});
  const at::Tensor lengths =
      keys - make.integers({batch}, keys == 0 ? 1 : keys - (pages - 1) * page);
  return {q,
          cache,
          table.to(at::kInt),
          lengths.to(at::kInt),
          make.scalar_or_none(0.0722),
          USUAL_VALUE_WIDTH,
          queries};
}

std::optional<Params> latent_case(const RecordedCall& call) {
  const TensorShape *q = call.tensor({"query"}), *cache = call.tensor({"cache"}),
                    *table = call.tensor({"block_table"});
  if (q == nullptr || cache == nullptr || table == nullptr || q->dim() != 3 || cache->dim() != 3 ||
      table->dim() != 2 || !q->has_case_dtype() || q->size(2) != WIDTH)
    return std::nullopt;
  return Params{
      {"shape", shape_name({table->size(0), q->size(1), table->size(1) * cache->size(1)})},
      {"dtype", q->dtype},
      {"queries", std::to_string(call.integer("queries", 1))},
      {"page", std::to_string(cache->size(1))}};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "latent attention against a paged cache, on batch x heads x keys",
    .forward = &define<Decode>(),
    .backward = nullptr,
    .options = {{"page", "64", {}}, {"queries", "1", {}}, {"values", "usual", {"usual", "peaked"}}},
    .arguments = arguments,
    .standard_cpu_cases = cases_of({"2x16x256"}),
    // DeepSeek-V3's heads on one of eight cards, and on one.
    .standard_gpu_cases = cases_of({"128x16x4096", "128x128x4096"}, {{"dtype", "bf16"}}),
    .edge_cases = cases_of({"0x4x9", "3x4x1", "2x5x131"}, {{"page", "16"}}) +
                  cases_of({"2x3x70"}, {{"page", "1"}}) + cases_of({"2x3x150"}, {{"page", "24"}}) +
                  cases_of({"3x16x66", "2x3x2"}, {{"queries", "5"}, {"page", "256"}}),
    .gpu_edge_cases = cases_of({"1x128x20001", "700x16x130", "5x40x3001"}) +
                      // Pages so long that the sequences' lengths differ widely.
                      cases_of({"37x72x4096"}, {{"page", "4096"}, {"queries", "2"}}) +
                      cases_of({"9x16x2001"}, {{"page", "1"}}),
    .case_of = latent_case,
});

}  // namespace
}  // namespace flbench::spec::of_attention::latent
