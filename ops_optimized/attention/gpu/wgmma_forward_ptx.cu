// SPDX-License-Identifier: Apache-2.0
// The forward pass on Hopper. The bound is the tensor cores, and with 64 channels the exponentials.
//
// One block stays on each multiprocessor. One of its threads has TMA bring queries, keys and
// values, and runs ahead into the next tile. Each warpgroup has 64 queries. In one turn on the
// tensor cores it forms the next scores and adds the last values, and it takes its softmax during
// the others' turns. Weights stay in registers. The turns run on from one tile into the next.
#include "ops_optimized/attention/gpu/schedule.cuh"
#include "ops_optimized/attention/gpu/scores.cuh"
#include "ops_optimized/common/gpu/hopper/mailbox.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::attention {
namespace {

struct Maps {
  CUtensorMap q, k, v, out;
};

/// What the warpgroups need at the start of a tile. One with no steps is the last.
struct Job {
  Band band;
  int steps;
};

/// What they need at its end.
struct Destination {
  Place place;
  int rows;
  float* lse;
};

/// Narrower heads are padded with zeros.
template <int WIDTH_, int VALUE_WIDTH_>
struct Shared {
  static constexpr int WIDTH = WIDTH_, VALUE_WIDTH = VALUE_WIDTH_;
  static constexpr int GROUPS = WIDTH == 64 ? 3 : 2;
  /// Where registers have room for the queries, that spares shared memory some reads.
  static constexpr bool HOLDS_Q = WIDTH == 128;
  static constexpr int WARPS = 4 * GROUPS;
  static constexpr int THREADS = (GROUPS + 1) * WARPGROUP;
  static constexpr int QUERIES = GROUPS * GROUP_ROWS;
  static constexpr int KEYS = VALUE_WIDTH > 128 ? 64 : 128;
  static constexpr int Q_STAGES = HOLDS_Q || WIDTH > 128 ? 1 : 2;
  static constexpr int STAGES = WIDTH == 64 ? 4 : 2;
  using OwnTray = Tray<WIDTH == 128 ? 2 : 1>;

  Boxes<QUERIES, WIDTH> q[Q_STAGES];
  Boxes<KEYS, WIDTH> k[STAGES];
  Boxes<KEYS, VALUE_WIDTH> v[STAGES];
  typename OwnTray::Memory trays[WARPS];
  Ring::Barriers q_barriers[Q_STAGES], k_barriers[STAGES], v_barriers[STAGES];
  Mailbox<Job>::Memory job;
  Mailbox<Destination>::Memory destination;
};

#if FLBENCH_GPU_WGMMA

/// What joins the loading thread to the warpgroups.
template <class S>
struct Channels {
  __device__ explicit Channels(S& shared)
      : jobs(shared.job, S::WARPS * LANES),
        destinations(shared.destination, S::WARPS * LANES),
        q(shared.q_barriers, S::Q_STAGES, S::WARPS, 1),
        k(shared.k_barriers, S::STAGES, S::WARPS, 1),
        v(shared.v_barriers, S::STAGES, S::WARPS, 1) {}

  Mailbox<Job> jobs;
  Mailbox<Destination> destinations;
  Ring q, k, v;
};

template <class Stage>
__device__ void fill(Ring& ring, Stage* stages, const CUtensorMap& map, const Place& at) {
  stages[ring.stage()].load(map, at, ring.claim(sizeof(Stage)));
  ring.advance();
}

/// Values are loaded one step behind their keys, as they are used.
template <class S>
__device__ void load_tiles(const Maps& maps, const Attention& p, const Schedule& schedule,
                           S& shared, Channels<S>& to) {
  Place values{{}, -1, 0};
  Tile tile;
  for (int index = blockIdx.x, head = 0; schedule.find(p, index, tile, head);) {
    const Sequence& s = tile.sequence;
    // Where three warpgroups do not divide a sequence, its first tile is the short one, since that
    // sees the fewest keys.
    const int spare = S::GROUPS == 3 ? tiles_in(s.queries, S::QUERIES) * S::QUERIES - s.queries : 0;
    const int shifted = tile.first - spare / GROUP_ROWS * GROUP_ROWS;
    const int query = max(shifted, 0);
    const int rows = min(shifted + S::QUERIES, s.queries) - query;
    const int count = s.key_end(query + rows - 1) - s.first_key(query);
    // A tile that sees nothing takes one step, past the last key.
    Place keys{span_of(p, s, Side::Keys), head / p.group, count > 0 ? s.first_key(query) : s.keys};
    const int steps = max(1, tiles_in(count, S::KEYS));
    const Destination destination{
        {span_of(p, s, Side::Queries), head, query}, rows, p.lse + p.place(s, head, query)};
    to.jobs.post({Band{s.low, s.high, UNLIMITED, s.keys}.from(query, keys.row), steps});
    for (int step = 0; step < steps; ++step, keys.row += S::KEYS) {
      if (step == steps - 1) index = schedule.after(index);
      fill(to.k, shared.k, maps.k, keys);
      if (values.head >= 0) fill(to.v, shared.v, maps.v, values);
      if (step == 0) fill(to.q, shared.q, maps.q, destination.place);
      values = keys;
    }
    to.destinations.post(destination);
  }
  to.jobs.post({});
  if (values.head >= 0) fill(to.v, shared.v, maps.v, values);
}

template <class T, class S>
class Warpgroup {
 public:
  __device__ Warpgroup(const Maps& maps, float scale, int warp, S& shared, Channels<S>& from)
      : maps_(maps),
        scale_(scale),
        warp_(warp),
        shared_(shared),
        from_(from),
        tray_(shared.trays[warp]) {}

  __device__ void run() {
    // As members, these would have more uses than the compiler sorts into registers.
    Scores scores;
    Weights weights;
    Sums sums;
    if (!take_job()) return;
    start_scores(scores);
    pass_turn();
    weigh<0>(scores);
    round_to_pairs<T>(scores, weights);
    for (;;) {
      bool adds = false;
      for (; steps_ > 0; adds = true) {
        start_scores(scores);
        start_values(sums, weights, adds);
        pass_turn();
        const bool has_risen = weigh<1>(scores);
        collect_values(sums, weights);
        if (has_risen) softmax_.rescale(sums);
        round_to_pairs<T>(scores, weights);
      }
      const LazySoftmax finished = softmax_;
      if (!take_job()) {
        start_values(sums, weights, adds);
        collect_values(sums, weights);
        store(sums, finished);
        return tray_.close();
      }
      start_scores(scores);
      start_values(sums, weights, adds);
      pass_turn();
      weigh<1>(scores);
      collect_values(sums, weights);
      round_to_pairs<T>(scores, weights);
      store(sums, finished);
      __syncwarp();  // so that the loop's counters can stay in uniform registers
    }
  }

 private:
  using Scores = float[S::KEYS / 2];
  using Weights = uint32_t[S::KEYS / 4];
  using Sums = float[S::VALUE_WIDTH / 2];

  __device__ int group() const { return warp_ / 4; }
  // With the queries in registers, the warpgroups do better left to themselves.
  __device__ void await_turn() const {
    if (!S::HOLDS_Q) wait_at(1 + group(), 2 * WARPGROUP);
  }
  __device__ void pass_turn() const {
    if (!S::HOLDS_Q) signal_at(group() == S::GROUPS - 1 ? 1 : 2 + group(), 2 * WARPGROUP);
  }

  __device__ bool take_job() {
    const Job job = from_.jobs.take();
    if (agreed(job.steps == 0)) return false;
    steps_ = agreed(job.steps);
    band_ =
        Band{agreed(job.band.low), agreed(job.band.high), UNLIMITED, agreed(job.band.columns)}.from(
            warp_ * WARP_ROWS, 0);
    softmax_ = {};
    from_.q.wait_until_full();
    if constexpr (S::HOLDS_Q) {
      shared_.q[0].read(warp_ * WARP_ROWS, queries_);
      __syncwarp();
      from_.q.pass_on();
    }
    return true;
  }

  __device__ void start_scores(Scores& scores) {
    const auto& q = shared_.q[from_.q.stage()];
    const auto& k = shared_.k[from_.k.stage()];
    from_.k.wait_until_full();
    await_turn();
    begin_products();
#pragma unroll
    for (int step = 0; step < k.STEPS; ++step) {
      if constexpr (S::HOLDS_Q) {
        multiply_held<T, true>(scores, queries_ + 4 * step, k.over_channels(step), step > 0);
      } else {
        multiply<T, true, true>(scores, q.over_channels(step, group() * GROUP_ROWS),
                                k.over_channels(step), step > 0);
      }
    }
    commit_products();
  }

  __device__ void start_values(Sums& sums, const Weights& weights, bool adds) {
    const auto& v = shared_.v[from_.v.stage()];
    from_.v.wait_until_full();
    begin_products();
#pragma unroll
    for (int step = 0; step < S::KEYS / 16; ++step)
      multiply_held<T, false>(sums, weights + 4 * step, v.over_rows(step), adds || step > 0);
    commit_products();
  }

  template <int PENDING>
  __device__ bool weigh(Scores& scores) {
    collect<PENDING>(scores);
    from_.k.pass_on();
    if (--steps_ == 0 && !S::HOLDS_Q) from_.q.pass_on();
    band_.hide(scores);
    band_ = band_.from(0, S::KEYS);
    const bool has_risen = softmax_.advance(scores, scale_);
    // This wait is over already. Since it seems to depend on the weights, the assembler cannot put
    // the wait for the values' product ahead of their exponentials.
    if (PENDING > 0)
      shared_.v_barriers[from_.v.stage()].full.wait(from_.v.parity() ^ softmax_.is_negative());
    return has_risen;
  }

  __device__ void collect_values(Sums& sums, Weights& weights) {
    collect(sums);
    pin(weights);
    from_.v.pass_on();
  }

  __device__ void store(const Sums& sums, const LazySoftmax& softmax) {
    Destination to = from_.destinations.take();
    const int first = warp_ * WARP_ROWS;
    if (agreed(first >= to.rows)) return;
    float factors[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float lse;
      softmax.finish(h, factors[h], lse);
      const int row = first + threadIdx.x % LANES / 4 + 8 * h;
      if (threadIdx.x % 4 == 0 && row < to.rows) to.lse[row] = lse;
    }
    to.place.row += first;
    tray_.template store<T>(maps_.out, to.place, sums, factors);
  }

  const Maps& maps_;
  const float scale_;
  const int warp_;
  S& shared_;
  Channels<S>& from_;
  typename S::OwnTray tray_;
  Band band_;
  int steps_;  ///< Whose scores are still to come.
  LazySoftmax softmax_;
  uint32_t queries_[S::HOLDS_Q ? S::WIDTH / 4 : 1];
};

#endif

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1)
    attend_in_turns(const __grid_constant__ Maps maps, const __grid_constant__ Attention p,
                    const __grid_constant__ Schedule schedule) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 4) prefetch((&maps.q)[threadIdx.x]);
  Channels<S> channels(shared);
  const int warp = agreed(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= S::WARPS) {
    shrink_registers<S::GROUPS == 3 ? 32 : 40>();
    if (!S::HOLDS_Q) signal_at(1, 2 * WARPGROUP);  // the first turn
    if (threadIdx.x == S::WARPS * LANES) load_tiles(maps, p, schedule, shared, channels);
  } else {
    grow_registers<S::GROUPS == 3 ? 160 : 232>();
    Warpgroup<T, S>(maps, p.scale * LOG2_E, warp, shared, channels).run();
  }
#endif
}

template <class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  const auto kernel =
      p.dtype == DType::F16 ? attend_in_turns<__half, S> : attend_in_turns<__nv_bfloat16, S>;
  const gpu::BlockShape shape{S::THREADS, sizeof(S)};
  const int room = gpu::capacity(reinterpret_cast<const void*>(kernel), shape);
  if (room == 0) return declined("a block does not fit this card");
  const Maps maps{map_of(p, p.q, S::QUERIES), map_of(p, p.k, S::KEYS), map_of(p, p.v, S::KEYS),
                  map_of(p, p.out, WARP_ROWS)};
  const Schedule schedule(call, p, {Side::Queries, S::QUERIES}, 2 * (p.k.width + p.v.width), room);
  return gpu::launch_shaped(call, name, kernel, schedule.blocks(), shape, maps, p, schedule);
}

}  // namespace

KernelResult wgmma_forward(const KernelCall& call, const Attention& p) {
  if (const char* reason = unless_boxed(call, p, {p.q, p.k, p.v, p.out})) return declined(reason);
  const int widest = std::max(p.q.width, p.v.width);
  if (widest <= 64) return start<Shared<64, 64>>(call, "flash_wgmma_64", p);
  if (widest <= 128) return start<Shared<128, 128>>(call, "flash_wgmma_128", p);
  if (widest <= 192 && p.v.width <= 128) return start<Shared<192, 128>>(call, "flash_wgmma_192", p);
  return start<Shared<256, 256>>(call, "flash_wgmma_256", p);
}

}  // namespace flbench::attention
