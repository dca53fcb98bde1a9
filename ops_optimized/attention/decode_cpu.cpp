// SPDX-License-Identifier: Apache-2.0
// Paged decoding on a CPU. The bound is reading the KV cache. The baseline reads a key once for
// each query head of its GQA group, and a value one channel at a time. Here each row is read once
// for the whole group, with SIMD along the head dimension.
#include <cfloat>

#include "ops_optimized/attention/cpu/rows.h"
#include "ops_spec/attention/paged_operands.h"

namespace flbench::attention {
namespace {

/// A task is one KV head for one query.
class Decode {
 public:
  explicit Decode(const Paged& p) : p_(p) {}

  [[gnu::flatten]] void operator()(int64_t task) {
    const auto key_head = static_cast<int>(task % p_.k.heads);
    const auto query = static_cast<int>(task / p_.k.heads % p_.q.rows);
    const auto batch = static_cast<int>(task / p_.k.heads / p_.q.rows);
    const int first = p_.first_key(batch, query);
    const int keys = p_.key_end(batch, query) - first;
    const int64_t pitch = tiles_in(keys, LANES);
    Buffer scores(p_.group * pitch * LANES);
    const auto score = [&](int member, int64_t j) -> float& {
      return scores.data()[member * pitch * LANES + j];
    };
    const auto each_key = [&](const Rows& cache, Buffer& row, auto body) {
      constexpr int AHEAD = 4;
      for (int j = 0; j < keys; ++j) {
        prefetch(cache, p_.offset(cache, batch, key_head, first + std::min(j + AHEAD, keys - 1)));
        read_row(cache, p_.dtype, p_.offset(cache, batch, key_head, first + j), row.data());
        for (int member = 0; member < p_.group; ++member) body(member, j);
      }
    };

    for (int member = 0; member < p_.group; ++member) {
      read_row(p_.q, p_.dtype, p_.q.offset(batch, key_head * p_.group + member, query),
               q_.data() + member * key_pitch_ * LANES);
    }
    each_key(p_.k, key_, [&](int member, int j) {
      Floats sum = 0;
      for (int c = 0; c < key_pitch_; ++c)
        sum = Math::fma(q_[member * key_pitch_ + c], key_[c], sum);
      score(member, j) = p_.logits.capped(cpu::sum_of(sum) * p_.scale);
    });
    for (int member = 0; member < p_.group && keys > 0; ++member) {
      softmax(&score(member, 0), keys,
              p_.logits.sink<c10::Half, c10::BFloat16>(key_head * p_.group + member));
    }
    acc_.clear();
    each_key(p_.v, value_, [&](int member, int j) {
      const Floats prob = score(member, j);
      Floats* acc = &acc_[member * value_pitch_];
      for (int c = 0; c < value_pitch_; ++c) acc[c] = Math::fma(prob, value_[c], acc[c]);
    });
    for (int member = 0; member < p_.group; ++member) {
      write_row(p_.out.data, p_.dtype, p_.out.offset(batch, key_head * p_.group + member, query),
                p_.v.width, acc_.data() + member * value_pitch_ * LANES, 1, 1);
    }
  }

 private:
  void prefetch(const Rows& cache, int64_t offset) const {
    const int64_t size = p_.dtype == DType::F32 ? 4 : 2;
    for (int64_t byte = 0; byte < cache.width * size; byte += cpu::CACHE_LINE)
      __builtin_prefetch(static_cast<const char*>(cache.data) + offset * size + byte);
  }

  /// `scores` has room for whole Floats.
  static void softmax(float* scores, int count, float sink) {
    const int padded = tiles_in(count, LANES) * LANES;
    std::fill(scores + count, scores + padded, -INFINITY);
    const float row_max = std::max({-FLT_MAX, sink, *std::max_element(scores, scores + count)});
    Floats row_sums = 0;
    for (int j = 0; j < padded; j += LANES) {
      const Floats probs = Math::exp(cpu::load(scores + j) - row_max);
      row_sums = row_sums + probs;
      cpu::store(probs, scores + j);
    }
    const float row_sum = cpu::sum_of(row_sums) + std::exp(sink - row_max);
    for (int j = 0; j < count; ++j) scores[j] = row_sum == 0 ? 0 : scores[j] / row_sum;
  }

  const Paged& p_;
  const int64_t key_pitch_ = tiles_in(p_.k.width, LANES),
                value_pitch_ = tiles_in(p_.v.width, LANES);
  Buffer q_{p_.group * key_pitch_ * LANES}, acc_{p_.group * value_pitch_ * LANES};
  Buffer key_{p_.k.width}, value_{p_.v.width};
};

KernelResult decode(const KernelCall& call) {
  const Paged p(call);
  const int64_t queries = int64_t{p.batches} * p.q.rows;
  const double fmas = static_cast<double>(queries) * p.q.heads * p.most_keys() * p.q.width;
  parallel_tasks(queries * p.k.heads, fmas, [&] { return Decode(p); });
  return ran("rows_once_" FLBENCH_ISA);
}

FLBENCH_CPU_KERNEL("paged_decode_attention", decode);
FLBENCH_CPU_KERNEL("paged_decode_attention:extended", decode);
FLBENCH_CPU_KERNEL("mla_decode_attention", decode);

}  // namespace
}  // namespace flbench::attention
