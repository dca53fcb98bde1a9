// SPDX-License-Identifier: Apache-2.0
// Sampling with no sort. A block takes a row, or on Hopper a cluster does if the rows are few. The
// bound is the latency of its passes. Against the baseline there are few of them, and most read
// little:
//
// - A thread keeps a bit for each of its vectors, which says whether that can still hold the token.
// - The threads' own maxima give a lower bound on top-k's edge, which takes no pass to find. A
// radix
//   select goes on from there, over the few vectors that are left.
// - Top-p is by rejection. A token is drawn, and stands if those above it weigh less than p.
//   Otherwise they alone are drawn from again, and the pass that weighed them serves that draw.
// - A draw is two races: among the threads, and then among the winner's tokens.
//
// The only atomics count, so a seed always gives the same token.
#include <algorithm>

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/sampling/gpu/histogram.cuh"
#include "ops_optimized/sampling/gpu/vectors.cuh"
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

/// The largest of each member.
struct Maxima {
  static constexpr float IDENTITY = -INFINITY;
  static constexpr int SUMS = 0;

  template <class Across>
  __device__ static Pair<float> reduce(Pair<float> own, Across across) {
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    return {across(own.first, larger), across(own.second, larger)};
  }
};

/// Sums that take the same tree in a block as in a cluster, and so round alike.
template <int COUNT>
struct TreeSums : gpu::Sums<COUNT> {
  static constexpr int SUMS = 0;
};

template <class T>
class RowSampler {
 public:
  __device__ RowSampler(const Sampling<T>& s, int64_t row, int blocks)
      : threads_(blocks),
        row_(s.row(row), s.vocabulary, threads_),
        rule_(s.rule(row)),
        scale_(rule_.log2_scale()),
        reduce_(blocks) {}

  __device__ int64_t draw(int vocabulary) {
    const bool has_top_k = rule_.top_k < vocabulary;
    const float bound = find_largest(has_top_k);
    if (fabsf(largest_) > FLT_MAX) return NO_TOKEN;
    if (rule_.is_greedy()) return first_largest();
    if (has_top_k) apply_top_k(bound);
    const bool has_top_p = rule_.top_p < 1;
    const float above_min_p = fmaxf(least_, rule_.least_logit(largest_));
    // Top-p is a share of the weight before min-p.
    float least = has_top_p ? least_ : above_min_p, wanted = 0;
    int token = NO_TOKEN;
    for (uint64_t round = 0;; ++round) {
      const float weight = weigh(least);
      if (token != NO_TOKEN && (weight == 0 || weight < wanted)) return token;
      if (round == 0) wanted = rule_.top_p * weight;
      if (least < above_min_p) {
        least = above_min_p;
        continue;
      }
      token = race(round);
      if (!has_top_p) return token;
      least = Keys::value(Keys::of(float(row_.logit(token))) + 1);
    }
  }

 private:
  using Row = Vectors<T>;
  using Vector = typename Row::Vector;
  /// Without the bits that are zero in every T.
  using Keys = Ordered<24 - gpu::Math<T>::BITS>;

  __device__ float sum(float own) { return reduce_.template reduce<TreeSums<1>>({own, 0}).first; }
  __device__ Pair<float> best(float score, int index) {
    return reduce_.template reduce<ArgMax>({score, static_cast<float>(index)});
  }

  /// The thread's own maximum if that is among its warp's `count` largest, and otherwise +inf.
  __device__ float edge_in_warp(int count) const {
    constexpr int LANES = FLBENCH_GPU_LANES;
    int above = 0;
#pragma unroll 8
    for (int bits = 1; bits < LANES; ++bits)
      above +=
          __shfl_xor_sync(~decltype(__activemask()){}, own_largest_, bits, LANES) > own_largest_;
    return above < count ? own_largest_ : INFINITY;
  }

  /// A NaN counts as +inf. Returns a logit that k tokens reach, or else one of each thread.
  __device__ float find_largest(bool has_top_k) {
    bool has_nan = false;
    row_.prefetch();
    row_.each(live_, -INFINITY, [&](const Vector& logits, int /*first*/) {
      own_largest_ = fmaxf(own_largest_, logits.max());
      has_nan |= logits.has_nan();
    });
    const int warps = threads_.count / FLBENCH_GPU_LANES;
    const float edge = has_top_k ? edge_in_warp((rule_.top_k + warps - 1) / warps) : 0;
    const Pair<float> both =
        reduce_.template reduce<Maxima>({has_nan ? INFINITY : own_largest_, -edge});
    largest_ = both.first;
    return -both.second;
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

  /// Each pass counts the keys from `high` down to `low` into bins, and keeps the bin that has the
  /// kth token. Only with more tokens to keep than threads can the first `low` be too high.
  __device__ void apply_top_k(float bound) {
    const int32_t lowest = Keys::of(least_);
    int wanted = rule_.top_k;  // of the keys up to `high`
    int32_t high = Keys::of(largest_);
    int32_t low = wanted > 4 * threads_.count ? lowest : Keys::of(fmaxf(bound, least_));
    for (int readers = 0;; readers = threads_.blocks) {
      const uint32_t span = static_cast<uint32_t>(high) - static_cast<uint32_t>(low);
      const int shift = max(32 - __clz(span) - Histogram::bits(), 0);
      const float edge = Keys::value(low);
      Histogram histogram(readers);
      const uint32_t reached =
          row_.each(live_from(edge), edge, [&](const Vector& logits, int /*first*/) {
#pragma unroll
            for (int e = 0; e < Row::SIZE; ++e) {
              const uint32_t down = static_cast<uint32_t>(high) - Keys::of(logits[e]);
              if (down <= span) histogram.add(down >> shift);
            }
          });
      // One thread tells the others the bin, and how many of its tokens are wanted: 0 for all.
      const Histogram::Place own = histogram.find(wanted, threads_.blocks);
      const bool tells = threads_.own < static_cast<int>(blockDim.x);
      const auto [index, left] = reduce_.template reduce<TreeSums<2>>(
          {static_cast<float>(tells ? own.bin : 0),
           static_cast<float>(tells && own.rank < own.count ? own.rank : 0)});
      if (own.total < wanted) {
        if (low == lowest) return;
        wanted -= own.total, high = low - 1, low = lowest;
        continue;
      }
      high = static_cast<int32_t>(high - (static_cast<int64_t>(index) << shift));
      const int64_t bottom = high + 1 - (int64_t{1} << shift);
      low = bottom > low ? static_cast<int32_t>(bottom) : low;
      wanted = static_cast<int>(left);
      least_ = Keys::value(low), live_ = reached;
      if (low == high || wanted == 0) return;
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
        static_cast<int>(best(score(own_weight_, 0, threads_.own), threads_.own).second);
    float own_best = -1;
    int own_token = 0;
    for (int n = threads_.own; n < row_.tokens_in_thread(); n += threads_.count) {
      const int token = row_.token(thread, n);
      const float own = score(weight(float(row_.logit(token))), 1, n);
      if (own > own_best) own_best = own, own_token = token;
    }
    return static_cast<int>(best(own_best, own_token).second);
  }

  Threads threads_;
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
__global__ void __launch_bounds__(gpu::MAX_BLOCK_THREADS)
    sample_rows(const Sampling<T> s, int blocks) {
  const unsigned row = blockIdx.x / blocks;
  const int64_t token = RowSampler<T>(s, row, blocks).draw(s.vocabulary);
  if (Threads(blocks).own == 0) s.tokens[row] = token;
  // A block's histogram must outlive the others' reads of it.
  if constexpr (gpu::cluster::IS_COMPILED) {
    if (blocks > 1) gpu::cluster::sync();
  }
}

KernelResult sample(const KernelCall& call) {
  return gpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Sampling<T> s(call);
    // The size follows from the vocabulary alone, so that a row's draw is the same in any batch.
    const int threads =
        gpu::power_of_two_from(gpu::ceil_div(s.vocabulary, 32), gpu::MAX_BLOCK_THREADS);
    int blocks = 1;
    while (gpu::has_clusters(call) && threads / blocks > 128 &&
           2 * blocks * s.rows <= call.device->processors)
      blocks *= 2;
    return gpu::launch_shaped(call, "select_and_reject", sample_rows<T>, s.rows * blocks,
                              {dim3(std::max(threads / blocks, FLBENCH_GPU_LANES)), 0, blocks}, s,
                              blocks);
  });
}

FLBENCH_KERNEL("sample", FLBENCH_GPU_PLATFORM, "optimized", sample);

}  // namespace
}  // namespace flbench::sampling
