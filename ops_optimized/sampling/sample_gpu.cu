// SPDX-License-Identifier: Apache-2.0
// Sampling with no sort. A block takes a row, and the bound is the latency of its passes. Against
// the baseline there are few of them, and most read little:
//
// - A thread keeps a bit for each of its vectors, which says whether that can still hold the token.
// - Top-k's edge lies close to the kth largest of the threads' own maxima, which takes no pass to
//   find. Bisection goes on from there, over the few vectors that are left.
// - Top-p is by rejection. A token is drawn, and stands if those above it weigh less than p.
//   Otherwise they alone are drawn from again, and the pass that weighed them serves that draw.
// - A draw is two races: among the threads, and then among the winner's tokens.
//
// There are no atomics, so a seed always gives the same token.
#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"
#include "ops_spec/sampling/kernel_operands.h"

namespace flbench::sampling {
namespace {

/// Of pairs of a score and an index, the best score with its first index.
struct ArgMax {
  static constexpr float IDENTITY = -INFINITY;
  static constexpr int SUMS = 0;

  template <class Across>
  __device__ static Pair<float> reduce(Pair<float> own, Across across) {
    const float best = across(own.first, [](float a, float b) { return fmaxf(a, b); });
    return {best, across(own.first == best ? own.second : INFINITY,
                         [](float a, float b) { return fminf(a, b); })};
  }
};

/// A row as vectors, which the threads take in turn. Past the row's end they hold -inf. Which
/// thread has a token must not depend on the row's alignment, or the draw would too.
template <class T>
class Vectors {
 public:
  static constexpr int SIZE = gpu::PACK_SIZE<T>;
  using Vector = gpu::Pack<T, SIZE>;
  /// A thread's vectors are in batches, which are loaded together, and have one bit each.
  static constexpr int BATCH = 4;
  static constexpr uint32_t ALL = ~0U;

  __device__ Vectors(const T* row, int count)
      : row_(row), count_(count), packed_(gpu::misalignment(row) == 0 ? count : 0) {
    const int in_batch = BATCH * SIZE * blockDim.x;
    batches_ = (count + in_batch - 1) / in_batch;
  }

  /// How many tokens a thread has, and the nth of them, which may be outside the row.
  __device__ int tokens_in_thread() const { return batches_ * BATCH * SIZE; }
  __device__ int token(int thread, int n) const {
    return (n / SIZE * static_cast<int>(blockDim.x) + thread) * SIZE + n % SIZE;
  }

  __device__ void prefetch() const {
    constexpr int LINE = 128 / sizeof(T);
    for (int i = threadIdx.x * LINE; i < count_; i += blockDim.x * LINE) gpu::prefetch(row_ + i);
  }

  __device__ T logit(int token) const { return token < count_ ? row_[token] : T(-INFINITY); }

  /// Calls `body(vector, first_token)` for the thread's vectors that are `live` and reach `least`.
  /// Returns the bits of those. In a long row, several batches share a bit.
  template <class Body>
  __device__ uint32_t each(uint32_t live, float least, Body body) const {
    uint32_t reached = 0;
#pragma unroll 1
    for (int batch = 0; batch < batches_; ++batch) {
      const uint32_t bit = 1U << batch % 32;
      if ((live & bit) == 0) continue;
      const int first = token(threadIdx.x, batch * BATCH * SIZE);
      const int step = blockDim.x * SIZE;
      Vector vectors[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) vectors[i] = load(first + i * step);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (vectors[i].max() < least) continue;
        reached |= bit;
        body(vectors[i], first + i * step);
      }
    }
    return reached;
  }

 private:
  __device__ Vector load(int first) const {
    if (first + SIZE <= packed_) return Vector::load(row_ + first);
    if (first >= count_) return Vector::gather([](int /*e*/) { return T(-INFINITY); });
    return Vector::gather([&](int e) { return logit(first + e); });
  }

  const T* row_;
  int count_;
  int packed_;  ///< The tokens that vector loads can read.
  int batches_;
};

template <class T>
class RowSampler {
 public:
  __device__ RowSampler(const Sampling<T>& s, int64_t row)
      : row_(s.row(row), s.vocabulary), rule_(s.rule(row)), scale_(rule_.log2_scale()) {}

  __device__ int64_t draw(int vocabulary) {
    find_largest();
    if (fabsf(largest_) > FLT_MAX) return NO_TOKEN;
    if (rule_.is_greedy()) return first_largest();
    if (rule_.top_k < vocabulary) apply_top_k();
    const bool has_top_p = rule_.top_p < 1;
    const float above_min_p = fmaxf(least_, rule_.least_logit(largest_));
    float wanted = 0;
    if (has_top_p) wanted = rule_.top_p * weigh(least_);
    if (!has_top_p || above_min_p > least_) weigh(above_min_p);
    for (uint64_t round = 0;; ++round) {
      const int token = race(round);
      if (!has_top_p) return token;
      const float above = weigh(Keys::value(Keys::of(float(row_.logit(token))) + 1));
      if (above == 0 || above < wanted) return token;
    }
  }

 private:
  using Row = Vectors<T>;
  using Vector = typename Row::Vector;
  /// Without the bits that are zero in every T.
  using Keys = Ordered<24 - gpu::Math<T>::BITS>;

  __device__ float sum(float own) { return reduce_.template reduce<gpu::Sums<1>>({own, 0}).first; }
  __device__ Pair<float> best(float score, int index) {
    return reduce_.template reduce<ArgMax>({score, static_cast<float>(index)});
  }

  /// A NaN counts as +inf.
  __device__ void find_largest() {
    bool has_nan = false;
    row_.prefetch();
    row_.each(live_, -INFINITY, [&](const Vector& logits, int /*first*/) {
      own_largest_ = fmaxf(own_largest_, logits.max());
      has_nan |= logits.has_nan();
    });
    largest_ = best(has_nan ? INFINITY : own_largest_, 0).first;
  }

  __device__ int first_largest() {
    int token = MAX_VOCABULARY;
    row_.each(own_largest_ == largest_ ? live_ : 0, largest_, [&](const Vector& logits, int first) {
#pragma unroll
      for (int e = 0; e < Row::SIZE; ++e)
        token = logits[e] == largest_ ? min(token, first + e) : token;
    });
    return static_cast<int>(best(own_largest_, token).second);
  }

  __device__ uint32_t live_from(float least) const { return own_largest_ >= least ? live_ : 0; }

  /// The highest key from `low` up that `count` of the threads' own maxima reach.
  __device__ int32_t edge_of_threads(int32_t low, int count) const {
    for (int32_t high = Keys::of(largest_); low < high;) {
      const int32_t middle = Keys::middle(low, high);
      __syncthreads_count(own_largest_ >= Keys::value(middle)) >= count ? low = middle
                                                                        : high = middle - 1;
    }
    return low;
  }

  /// How many tokens reach a key. If that is k or more, it drops the others.
  __device__ int try_edge(int32_t key) {
    const float edge = Keys::value(key);
    float own = 0;
    const uint32_t reached =
        row_.each(live_from(edge), edge, [&](const Vector& logits, int /*first*/) {
#pragma unroll
          for (int e = 0; e < Row::SIZE; ++e) own += logits[e] >= edge ? 1 : 0;
        });
    const auto count = static_cast<int>(sum(own));
    if (count >= rule_.top_k) least_ = edge, live_ = reached;
    return count;
  }

  __device__ void apply_top_k() {
    const int k = rule_.top_k;
    int32_t low = Keys::of(least_), high = Keys::of(largest_);
    if (k <= static_cast<int>(blockDim.x)) {
      low = edge_of_threads(low, k);
      const int count = try_edge(low);
      if (count <= k) return;
      // So many of those are not their thread's largest, and no more are above any higher edge.
      const int hidden = count - __syncthreads_count(own_largest_ >= least_);
      if (hidden < k) high = edge_of_threads(low, k - hidden);
    }
    while (low < high) {
      const int32_t middle = Keys::middle(low, high);
      const int count = try_edge(middle);
      if (count == k) return;
      count > k ? low = middle : high = middle - 1;
    }
  }

  __device__ float weight(float logit) const {
    return logit >= least_ ? gpu::Math<float>::exp2_in_range((logit - largest_) * scale_) : 0;
  }

  /// Drops the tokens under `least`, and returns the others' weight.
  __device__ float weigh(float least) {
    least_ = least;
    own_weight_ = 0;
    live_ = row_.each(live_from(least), least, [&](const Vector& logits, int /*first*/) {
      float weights = 0;
#pragma unroll
      for (int e = 0; e < Row::SIZE; ++e) weights += weight(logits[e]);
      own_weight_ += weights;
    });
    return sum(own_weight_);
  }

  __device__ int race(uint64_t round) {
    const auto score = [&](float weight, int stage, int index) {
      const uint64_t counter = (2 * round + stage) << 32U | static_cast<uint32_t>(index);
      return weight > 0 ? weight / rule_.random.exponential(counter) : -1;
    };
    const auto thread =
        static_cast<int>(best(score(own_weight_, 0, threadIdx.x), threadIdx.x).second);
    float own_best = -1;
    int own_token = 0;
    for (int n = threadIdx.x; n < row_.tokens_in_thread(); n += blockDim.x) {
      const int token = row_.token(thread, n);
      const float own = score(weight(float(row_.logit(token))), 1, n);
      if (own > own_best) own_best = own, own_token = token;
    }
    return static_cast<int>(best(own_best, own_token).second);
  }

  Row row_;
  Rule rule_;
  float scale_;
  gpu::ReduceAlongX<FLBENCH_GPU_LANES> reduce_;
  float largest_ = 0, own_largest_ = -INFINITY;
  float least_ = -FLT_MAX;  ///< The tokens under it are out.
  float own_weight_ = 0;
  uint32_t live_ = Row::ALL;
};

template <class T>
__global__ void __launch_bounds__(gpu::MAX_BLOCK_THREADS) sample_rows(const Sampling<T> s) {
  const int64_t token = RowSampler<T>(s, blockIdx.x).draw(s.vocabulary);
  if (threadIdx.x == 0) s.tokens[blockIdx.x] = token;
}

KernelResult sample(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Sampling<T> s(call);
    // The size follows from the vocabulary alone, so that a row's draw is the same in any batch.
    const int threads =
        gpu::power_of_two_from(gpu::ceil_div(s.vocabulary, 32), gpu::MAX_BLOCK_THREADS);
    return gpu::launch(call, "select_and_reject", sample_rows<T>, s.rows,
                       std::max(threads, FLBENCH_GPU_LANES), s);
  });
}

FLBENCH_KERNEL("sample", FLBENCH_GPU_PLATFORM, "optimized", sample);

}  // namespace
}  // namespace flbench::sampling
