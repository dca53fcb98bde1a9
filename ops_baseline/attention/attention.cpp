// SPDX-License-Identifier: Apache-2.0
// Standard attention, which materializes the score matrix: every score goes to memory, a softmax
// turns each row into probabilities, and each result is a loop over those.
#include <cfloat>

#include "ops_baseline/common/baseline.h"
#include "ops_spec/attention/paged_operands.h"

#ifdef FLBENCH_FOR_GPU
#include "ops_spec/attention/index_checks.cuh"
#endif

namespace flbench::baseline {
namespace {

using attention::Attention;
using attention::Paged;
using attention::Rows;
using attention::Side;

/// On a CPU the spec has checked the indices. A GPU's own overloads are found first.
template <class Problem>
KernelResult checked(const KernelCall& /*call*/, const Problem& /*p*/, KernelResult result) {
  return result;
}

/// Runs the steps in order, until one does not run.
template <class... Steps>
KernelResult in_turn(Steps... steps) {
  KernelResult result{};
  (void)((result = steps(), result.code == KernelResult::Ran) && ...);
  return result;
}

template <class T>
FLBENCH_ON_DEVICE float channel(const Rows& rows, int64_t offset, int64_t c) {
  return float(static_cast<const T*>(rows.data)[offset + c * rows.channel_stride]);
}

template <class T>
FLBENCH_ON_DEVICE float dot(const Rows& a, int64_t a_offset, const Rows& b, int64_t b_offset) {
  float sum = 0;
  for (int c = 0; c < a.width; ++c) sum += channel<T>(a, a_offset, c) * channel<T>(b, b_offset, c);
  return sum;
}

struct Normalizer {
  float row_max, row_sum;
};

/// Of a row of scores and its sink, which is -inf if there is none.
inline FLBENCH_ON_DEVICE Normalizer normalizer_of(const float* scores, int64_t count, float sink) {
  const float row_max =
      fmaxf(team_max(count, [&](int64_t j) { return scores[j]; }), fmaxf(sink, -FLT_MAX));
  return {row_max, team_sum(count, [&](int64_t j) { return expf(scores[j] - row_max); }) +
                       expf(sink - row_max)};
}

/// Turns a row of scores into its softmax, and returns their log-sum-exp.
inline FLBENCH_ON_DEVICE float softmax_in_place(float* scores, int64_t count, float sink) {
  const Normalizer n = normalizer_of(scores, count, sink);
  team_each(count, [&](int64_t j) {
    scores[j] = n.row_sum == 0 ? 0 : expf(scores[j] - n.row_max) / n.row_sum;
  });
  return n.row_max + logf(n.row_sum);
}

/// A query or a key, by its number among all of them.
struct Row {
  FLBENCH_ON_DEVICE Row(const Attention& p, Side side, int64_t index) {
    const Rows& all = side == Side::Queries ? p.q : p.k;
    row = static_cast<int>(index % all.rows);
    head = static_cast<int>(index / all.rows % all.heads);
    s = p.sequence(p.owner_of(side, static_cast<int>(index / all.rows / all.heads), row));
    own = row - (side == Side::Queries ? s.q_row : s.k_row);
  }

  FLBENCH_ON_DEVICE int64_t in(const Rows& rows) const { return rows.offset(s.batch, head, row); }

  // For a query:
  FLBENCH_ON_DEVICE int64_t key_in(const Attention& p, const Rows& rows, int key) const {
    return rows.offset(s.batch, head / p.group, s.k_row + key);
  }

  template <class T>
  FLBENCH_ON_DEVICE float unmasked_score(const Attention& p, int key) const {
    return p.logits.capped(p.scale * dot<T>(p.q, in(p.q), p.k, key_in(p, p.k, key)));
  }

  template <class T>
  FLBENCH_ON_DEVICE float score(const Attention& p, int key) const {
    if (!s.sees(own, key)) return -INFINITY;
    const float bias = p.mask.data != nullptr ? p.bias<T, T>(s.batch, head, own, key) : 0;
    return unmasked_score<T>(p, key) + bias;
  }

  FLBENCH_ON_DEVICE float dropout(const Attention& p, int key) const {
    return p.seed != nullptr ? p.dropout.factor(*p.seed, p.plane(s, head), row, key) : 1;
  }

  attention::Sequence s{};
  int head, row;
  int own;  ///< Within its sequence.
};

/// A value for each query and each key of its sequence.
struct Matrix {
  Matrix(const KernelCall& call, int64_t rows, int width)
      : rows(rows),
        width(width),
        data(static_cast<float*>(call.workspace(sizeof(float) * rows * width))) {}
  Matrix(const KernelCall& call, const Attention& p)
      : Matrix(call, int64_t{p.batches} * p.q.heads * p.q.rows, p.most_keys > 0 ? p.most_keys : 1) {
  }

  int64_t rows;
  int width;
  float* data;
};

/// result = scale * matrix * source, with a row for each query.
template <class T>
KernelResult sum_over_keys(const KernelCall& call, const Attention& p, const Matrix& matrix,
                           const Rows& source, float scale, const Rows& result) {
  return each_element(call, matrix.rows * result.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const Row query(p, Side::Queries, i / result.width);
    const float* matrix_row = matrix.data + i / result.width * matrix.width;
    Team::Sum sum = 0;
    for (int key = query.s.first_key(query.own);
         key < query.s.key_end(query.own) && key < matrix.width; ++key)
      sum += matrix_row[key] * channel<T>(source, query.key_in(p, source, key), i % result.width);
    static_cast<T*>(result.data)[query.in(result) + i % result.width] =
        T(scale * static_cast<float>(sum));
  });
}

/// The same by the matrix's transpose, with a row for each key.
template <class T>
KernelResult sum_over_queries(const KernelCall& call, const Attention& p, const Matrix& matrix,
                              const Rows& source, float scale, const Rows& result) {
  const int64_t count = int64_t{p.batches} * p.k.heads * p.k.rows * result.width;
  return each_element(call, count, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const Row key(p, Side::Keys, i / result.width);
    const attention::Sequence& s = key.s;
    Team::Sum sum = 0;
    for (int head = key.head * p.group; head < (key.head + 1) * p.group && key.own < matrix.width;
         ++head) {
      for (int query = s.first_query(key.own); query < s.query_end(key.own); ++query) {
        sum += matrix.data[p.place(s, head, query) * matrix.width + key.own] *
               channel<T>(source, source.offset(s.batch, head, s.q_row + query), i % result.width);
      }
    }
    static_cast<T*>(result.data)[key.in(result) + i % result.width] =
        T(scale * static_cast<float>(sum));
  });
}

template <class T>
struct Forward {
  static KernelResult write_probs(const KernelCall& call, const Attention& p, const Matrix& probs) {
    return each_row(
        call, probs.rows, int64_t{probs.width} * p.q.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
          const Row query(p, Side::Queries, i);
          float* row = probs.data + i * probs.width;
          team_each(probs.width,
                    [&](int64_t key) { row[key] = query.score<T>(p, static_cast<int>(key)); });
          const float lse = softmax_in_place(row, probs.width, p.logits.sink<T, T>(query.head));
          team_each(probs.width,
                    [&](int64_t key) { row[key] *= query.dropout(p, static_cast<int>(key)); });
          if (Team::member() == 0) p.lse[i] = lse;
        });
  }

  static KernelResult run(const KernelCall& call) {
    const Attention p(call);
    const Matrix probs(call, p);
    return checked(call, p,
                   in_turn([&] { return write_probs(call, p, probs); },
                           [&] { return sum_over_keys<T>(call, p, probs, p.v, 1, p.out); }));
  }
};

template <class T>
struct Backward {
  /// Recomputes the probabilities, and writes the gradients of the scores.
  static KernelResult write_dscores(const KernelCall& call, const Attention& p, const Matrix& probs,
                                    const Matrix& dscores) {
    return each_row(
        call, probs.rows, int64_t{probs.width} * p.q.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
          const Row query(p, Side::Queries, i);
          const float delta = team_sum(p.v.width, [&](int64_t c) {
            return channel<T>(p.dout, query.in(p.dout), c) * channel<T>(p.out, query.in(p.out), c);
          });
          float* scores = probs.data + i * probs.width;
          team_each(probs.width,
                    [&](int64_t key) { scores[key] = query.score<T>(p, static_cast<int>(key)); });
          const float sink = p.logits.sink<T, T>(query.head);
          const Normalizer n = attention::is_coarse(p.lse[i])
                                   ? normalizer_of(scores, probs.width, sink)
                                   : Normalizer{p.lse[i], 1};
          if (p.dsinks != nullptr && Team::member() == 0)
            p.dsinks[i] = sink == -INFINITY ? 0 : -expf(sink - n.row_max) / n.row_sum * delta;
          team_each(probs.width, [&](int64_t column) {
            const auto key = static_cast<int>(column);
            const int64_t at = i * probs.width + key;
            const float score = scores[key];
            probs.data[at] = dscores.data[at] = 0;
            if (score == -INFINITY) return;
            const float prob = expf(score - n.row_max) / n.row_sum;
            probs.data[at] = prob * query.dropout(p, key);
            const float dlogit =
                probs.data[at] * dot<T>(p.dout, query.in(p.dout), p.v, query.key_in(p, p.v, key)) -
                prob * delta;
            dscores.data[at] = dlogit;
            if (p.logits.softcap > 0)
              dscores.data[at] *= p.logits.cap_slope(query.unmasked_score<T>(p, key));
            if (p.dmask.data == nullptr) return;
            if (p.mask_dtype == DType::F32) {
              static_cast<float*>(p.dmask.data)[at] = dlogit;
            } else {
              static_cast<T*>(p.dmask.data)[at] = T(dlogit);
            }
          });
        });
  }

  static KernelResult run(const KernelCall& call) {
    const Attention p(call);
    const Matrix probs(call, p);
    const Matrix dscores(call, p);
    return checked(
        call, p,
        in_turn([&] { return write_dscores(call, p, probs, dscores); },
                [&] { return sum_over_keys<T>(call, p, dscores, p.k, p.scale, p.dq); },
                [&] { return sum_over_queries<T>(call, p, dscores, p.q, p.scale, p.dk); },
                [&] { return sum_over_queries<T>(call, p, probs, p.dout, 1, p.dv); }));
  }
};

/// One head of one query against a paged cache, by its place in the output.
struct PagedRow {
  FLBENCH_ON_DEVICE PagedRow(const Paged& p, int64_t index)
      : head(static_cast<int>(index % p.q.heads)),
        query(static_cast<int>(index / p.q.heads % p.q.rows)),
        batch(static_cast<int>(index / p.q.heads / p.q.rows)),
        first(p.first_key(batch, query)),
        keys(p.key_end(batch, query) - first) {}

  FLBENCH_ON_DEVICE int64_t key_in(const Paged& p, const Rows& cache, int64_t j) const {
    return p.offset(cache, batch, head / p.group, first + static_cast<int>(j));
  }

  int head, query, batch, first, keys;
};

template <class T>
struct Decode {
  static KernelResult write_probs(const KernelCall& call, const Paged& p, const Matrix& probs) {
    return each_row(
        call, probs.rows, int64_t{probs.width} * p.q.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
          const PagedRow own(p, i);
          const int64_t query = p.q.offset(own.batch, own.head, own.query);
          float* row = probs.data + i * probs.width;
          team_each(own.keys, [&](int64_t j) {
            row[j] = p.logits.capped(p.scale * dot<T>(p.q, query, p.k, own.key_in(p, p.k, j)));
          });
          softmax_in_place(row, own.keys, p.logits.sink<T, T>(own.head));
        });
  }

  static KernelResult sum_values(const KernelCall& call, const Paged& p, const Matrix& probs) {
    return each_element(call, probs.rows * p.v.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const PagedRow own(p, i / p.v.width);
      const float* row = probs.data + i / p.v.width * probs.width;
      Team::Sum sum = 0;
      for (int j = 0; j < own.keys; ++j)
        sum += row[j] * channel<T>(p.v, own.key_in(p, p.v, j), i % p.v.width);
      static_cast<T*>(p.out.data)[i] = T(static_cast<float>(sum));
    });
  }

  static KernelResult run(const KernelCall& call) {
    const Paged p(call);
    const Matrix probs(call, int64_t{p.batches} * p.q.rows * p.q.heads, p.most_keys());
    return checked(call, p,
                   in_turn([&] { return write_probs(call, p, probs); },
                           [&] { return sum_values(call, p, probs); }));
  }
};

FLBENCH_BASELINE("scaled_dot_product_attention", Forward, inputs[0]);
FLBENCH_BASELINE("scaled_dot_product_attention_backward", Backward, inputs[0]);
FLBENCH_BASELINE("varlen_attention", Forward, inputs[0]);
FLBENCH_BASELINE("varlen_attention_backward", Backward, inputs[0]);
FLBENCH_BASELINE("paged_decode_attention", Decode, inputs[0]);
FLBENCH_BASELINE("mla_decode_attention", Decode, inputs[0]);
FLBENCH_BASELINE("scaled_dot_product_attention:extended", Forward, inputs[0]);
FLBENCH_BASELINE("scaled_dot_product_attention_backward:extended", Backward, inputs[0]);
FLBENCH_BASELINE("varlen_attention:extended", Forward, inputs[0]);
FLBENCH_BASELINE("varlen_attention_backward:extended", Backward, inputs[0]);
FLBENCH_BASELINE("paged_decode_attention:extended", Decode, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
