// SPDX-License-Identifier: Apache-2.0
// The backward pass on Hopper. The bound is the tensor cores, and the shared memory that feeds
// them.
//
// One block stays on each multiprocessor, and keeps 128 keys while TMA streams queries past them.
// Each warpgroup sums dk and dv for 64 of the keys in registers. Scores are formed transposed, so
// that weights and slopes are left factors that stay there too. dq needs both warpgroups' slopes,
// so it is formed one step late. Neither then waits for the other, and one has the tensor cores
// while the other takes its exponentials. TMA adds each piece of dq to fp32 totals, in no fixed
// order.
#include "ops_optimized/attention/gpu/ledger.cuh"
#include "ops_optimized/attention/gpu/schedule.cuh"
#include "ops_optimized/attention/gpu/scores.cuh"
#include "ops_optimized/common/gpu/hopper/mailbox.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::attention {
namespace {

constexpr int KEYS = 2 * GROUP_ROWS;
constexpr int WARPS = KEYS / WARP_ROWS;
constexpr int THREADS = WARPGROUP + WARPS * LANES;

struct Maps {
  CUtensorMap q, k, v, dout, dk, dv;
};

/// A tile of keys meets `steps` tiles of queries, for each head of its group.
struct Job {
  Band band;
  int first_tile;  ///< In the ledger.
  int steps;       ///< Negative after the last job.
};

/// Narrower heads are padded with zeros.
template <int WIDTH_, int VALUE_WIDTH_>
struct Shared {
  static constexpr int WIDTH = WIDTH_, VALUE_WIDTH = VALUE_WIDTH_;
  static constexpr int QUERIES = WIDTH == 64 ? 128 : 64;
  static constexpr int STAGES = WIDTH > 128 ? 2 : 3;
  using OwnTray = Tray<WIDTH == 64 ? 1 : 2>;
  using OwnLedger = Ledger<QUERIES, WIDTH>;

  struct Stage {
    Boxes<QUERIES, WIDTH> q;
    Boxes<QUERIES, VALUE_WIDTH> dout;
  };

  Boxes<KEYS, WIDTH> k;
  Boxes<KEYS, VALUE_WIDTH> v;
  Stage stages[STAGES];
  Boxes<KEYS, QUERIES> slopes[2];
  typename OwnTray::Memory trays[WARPS];
  Statistics<QUERIES> statistics[STAGES];
  Ring::Barriers key_barriers[1], query_barriers[STAGES];
  Mailbox<Job>::Memory job;
  Mailbox<Place>::Memory destination;
};

#if FLBENCH_GPU_WGMMA

/// What joins the loading thread to the warpgroups.
template <class S>
struct Channels {
  __device__ explicit Channels(S& shared)
      : jobs(shared.job, WARPS * LANES),
        destinations(shared.destination, WARPS * LANES),
        keys(shared.key_barriers, 1, WARPS, 1),
        queries(shared.query_barriers, S::STAGES, WARPS * LANES, 1) {}

  Mailbox<Job> jobs;
  Mailbox<Place> destinations;
  Ring keys, queries;
};

template <class S>
__device__ void load_tiles(const Maps& maps, const Attention& p, const Schedule& schedule,
                           const typename S::OwnLedger& ledger, S& shared, Channels<S>& to) {
  Tile tile;
  for (int index = blockIdx.x, key_head = 0; schedule.find(p, index, tile, key_head);
       index = schedule.after(index)) {
    const Sequence& s = tile.sequence;
    const int begin = s.first_query(tile.first);
    const int end = s.query_end(min(tile.first + KEYS, s.keys) - 1);
    const int first = begin / S::QUERIES;
    const int steps = begin < end ? tiles_in(end, S::QUERIES) - first : 0;
    const int first_tile = p.plane(s, key_head * p.group) * ledger.each +
                           ledger.slots().first_of(p, tile.index) + first;
    const Place keys{span_of(p, s, Side::Keys), key_head, tile.first};
    const Span span = span_of(p, s, Side::Queries);
    to.jobs.post({Band{-s.high, -s.low, s.keys, UNLIMITED}.from(tile.first, first * S::QUERIES),
                  first_tile, steps});
    const auto load_keys = [&] {
      Barrier& full = to.keys.claim(sizeof(shared.k) + sizeof(shared.v));
      shared.k.load(maps.k, keys, full);
      shared.v.load(maps.v, keys, full);
      to.keys.advance();
    };
    if (steps == 0) load_keys();
    for (int member = 0; member < p.group; ++member) {
      for (int step = 0; step < steps; ++step, to.queries.advance()) {
        const Place queries{span, key_head * p.group + member, (first + step) * S::QUERIES};
        auto& stage = shared.stages[to.queries.stage()];
        auto& statistics = shared.statistics[to.queries.stage()];
        Barrier& full = to.queries.claim(sizeof(stage) + sizeof(statistics));
        stage.q.load(maps.q, queries, full);
        stage.dout.load(maps.dout, queries, full);
        load_bytes(&statistics, ledger.statistics + first_tile + member * ledger.each + step,
                   sizeof(statistics), full);
        // The keys' room is the later to fall free.
        if (member + step == 0) load_keys();
      }
    }
    to.destinations.post(keys);
  }
  to.jobs.post({{}, 0, -1});
}

template <class T, class S>
class Warpgroup {
 public:
  __device__ Warpgroup(const Maps& maps, const Attention& p, const typename S::OwnLedger& ledger,
                       int warp, S& shared, Channels<S>& from)
      : maps_(maps),
        p_(p),
        ledger_(ledger),
        warp_(warp),
        shared_(shared),
        from_(from),
        tray_(shared.trays[warp]) {}

  __device__ void run() {
    for (;;) {
      const Job job = from_.jobs.take();
      if (agreed(job.steps < 0)) return tray_.close();
      const int steps = agreed(job.steps);
      Band band = job.band.from(warp_ * WARP_ROWS, 0);
      band = {agreed(band.low), agreed(band.high), agreed(band.rows), UNLIMITED};
      const int first_tile = agreed(job.first_tile);
#pragma unroll
      for (float& sum : dk_) sum = 0;
#pragma unroll
      for (float& sum : dv_) sum = 0;
      from_.keys.wait_until_full();
      int owed = NONE;
      for (int member = 0; member < p_.group; ++member) {
        for (int step = 0; step < steps; ++step) {
          meet(shared_at(step), band.from(0, step * S::QUERIES), owed);
          owed = first_tile + member * ledger_.each + step;
        }
      }
      finish(shared_at(steps), owed);
    }
  }

 private:
  static constexpr int COUNT = S::QUERIES / 2;
  static constexpr int NONE = -1;
  /// Registers then hold the scores or their gradients, and never both.
  static constexpr bool IS_LEAN = S::WIDTH > 64;
  /// dq then takes a second product.
  static constexpr bool IS_WIDE = S::WIDTH > 128;

  __device__ int group() const { return warp_ / 4; }

  /// The same memory at every step, but the compiler cannot tell. It would otherwise work out every
  /// wgmma descriptor ahead of the loop, and spill sums to hold them.
  __device__ S& shared_at(int step) const {
    return (&shared_)[static_cast<unsigned>(step) / MAX_LENGTH];
  }

  /// Starts the products of the warpgroup's keys or values with a stage's rows.
  template <class Kept, class Streamed>
  __device__ void start_dots(float (&sums)[COUNT], const Kept& kept, const Streamed& streamed) {
    begin_products();
#pragma unroll
    for (int step = 0; step < Kept::STEPS; ++step) {
      multiply<T, true, true>(sums, kept.over_channels(step, group() * GROUP_ROWS),
                              streamed.over_channels(step), step > 0);
    }
    commit_products();
  }

  template <int SUMS, class Streamed>
  __device__ static void start_adding(float (&sums)[SUMS], const uint32_t (&factors)[COUNT / 2],
                                      const Streamed& streamed) {
    begin_products();
#pragma unroll
    for (int step = 0; step < S::QUERIES / 16; ++step)
      multiply_held<T, false>(sums, factors + 4 * step, streamed.over_rows(step), true);
    commit_products();
  }

  /// The value for the column of sums[i].
  __device__ static float of_column(const float* values, int i) {
    const float2 pair = reinterpret_cast<const float2*>(values)[i / 4 * 4 + threadIdx.x % 4];
    return i % 2 == 0 ? pair.x : pair.y;
  }

  // The warpgroups halve dq by its rows if it has 128, and otherwise by its columns.
  __device__ int dq_row() const { return S::QUERIES > GROUP_ROWS ? group() * GROUP_ROWS : 0; }
  __device__ int dq_column() const { return S::QUERIES > GROUP_ROWS ? 0 : group() * BOX_CHANNELS; }

  /// From the slopes of the step before.
  template <int SUMS>
  __device__ void start_dq(const S& shared, float (&sums)[SUMS], int column) {
    begin_products();
#pragma unroll
    for (int step = 0; step < KEYS / 16; ++step) {
      multiply<T, false, false>(sums, shared.slopes[turn_ ^ 1].over_rows(step, dq_row()),
                                shared.k.over_rows(step, column), step > 0);
    }
    commit_products();
  }

  template <int SUMS>
  __device__ void send_dq(const float (&sums)[SUMS], int column, int tile) {
    if (tile == NONE) return;
    tray_.add(ledger_.totals_at(tile, dq_row() + warp_ % 4 * WARP_ROWS, column), sums);
  }

  /// Adds the columns past 128.
  __device__ void add_rest_of_dq(const S& shared, int tile) {
    float rest[16];
    start_dq(shared, rest, 128 + group() * 32);
    collect(rest);
    send_dq(rest, 128 + group() * 32, tile);
  }

  /// The signal also tells the other warpgroup that this one has done with the slopes before.
  __device__ void share_slopes(S& shared, const uint32_t (&slopes)[COUNT / 2]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; i += 4) {
      put_fragments(shared.slopes[turn_].boxes[i / 16] + warp_ * WARP_ROWS * LINE_BYTES, i % 16 / 2,
                    {slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]});
    }
    publish_to_tma();
    signal_at(1 + 2 * turn_ + group(), 2 * WARPGROUP);
    turn_ ^= 1;
  }

  __device__ void await_slopes() const {
    wait_at(1 + 2 * (turn_ ^ 1) + (group() ^ 1), 2 * WARPGROUP);
  }

  /// One tile of queries. It also adds the dq that the tile before is `owed`.
  __device__ void meet(S& shared, const Band& band, int owed) {
    const auto& stage = shared.stages[from_.queries.stage()];
    const auto& statistics = shared.statistics[from_.queries.stage()];
    float scores[COUNT], gradients[COUNT];
    uint32_t weights[COUNT / 2], slopes[COUNT / 2];
    from_.queries.wait_until_full();
    start_dots(scores, shared.k, stage.q);
    if constexpr (!IS_LEAN) start_dots(gradients, shared.v, stage.dout);
    collect<IS_LEAN ? 0 : 1>(scores);
    band.hide(scores);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      scores[i] = power_of_two(fmaf(scores[i], p_.scale * LOG2_E, of_column(statistics.shift, i)));
    if constexpr (IS_LEAN) {
      round_to_pairs<T>(scores, weights);
      pin(weights);
      start_dots(gradients, shared.v, stage.dout);
      start_adding(dv_, weights, stage.dout);
    } else {
      pin(scores);
    }
    collect<IS_LEAN ? 1 : 0>(gradients);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const auto& pair = reinterpret_cast<const gpu::Two<T>&>(weights[i / 2]);
      const float weight = IS_LEAN ? float(i % 2 == 0 ? pair.x : pair.y) : scores[i];
      gradients[i] = weight * (gradients[i] - of_column(statistics.delta, i));
    }
    round_to_pairs<T>(gradients, slopes);
    pin(slopes);
    if constexpr (!IS_LEAN) {
      round_to_pairs<T>(scores, weights);
      pin(weights);
    }
    if constexpr (IS_WIDE) collect(dv_);

    // A job's first dq is of stale slopes, and is dropped.
    float dq[BOX_CHANNELS / 2];
    if (owed != NONE) await_slopes();
    start_dq(shared, dq, dq_column());
    if constexpr (!IS_LEAN) start_adding(dv_, weights, stage.dout);
    start_adding(dk_, slopes, stage.q);
    collect<IS_LEAN ? 1 : 2>(dq);
    if constexpr (!IS_WIDE) share_slopes(shared, slopes);
    send_dq(dq, dq_column(), owed);
    if constexpr (IS_WIDE) add_rest_of_dq(shared, owed);
    collect(dk_);
    pin(dv_);
    // Each lane has read statistics, so each releases the stage for itself.
    shared.query_barriers[from_.queries.stage()].empty.arrive();
    from_.queries.advance();
    if constexpr (IS_WIDE) share_slopes(shared, slopes);
  }

  __device__ void finish(const S& shared, int owed) {
    float dq[BOX_CHANNELS / 2];
    if (owed != NONE) await_slopes();
    if constexpr (IS_WIDE) add_rest_of_dq(shared, owed);
    start_dq(shared, dq, dq_column());
    collect(dq);
    from_.keys.pass_on();
    send_dq(dq, dq_column(), owed);
    Place place = from_.destinations.take();
    place.row += warp_ * WARP_ROWS;
    tray_.template store<T>(maps_.dv, place, dv_, {1, 1});
    tray_.template store<T>(maps_.dk, place, dk_, {p_.scale, p_.scale});
  }

  const Maps& maps_;
  const Attention& p_;
  const typename S::OwnLedger& ledger_;
  const int warp_;
  S& shared_;
  Channels<S>& from_;
  typename S::OwnTray tray_;
  int turn_ = 0;  ///< Where the next slopes go.
  float dk_[S::WIDTH / 2], dv_[S::VALUE_WIDTH / 2];
};

#endif

template <class T, class S>
__global__ void __launch_bounds__(THREADS, 1)
    sum_gradients(const __grid_constant__ Maps maps, const __grid_constant__ Attention p,
                  const __grid_constant__ Schedule schedule,
                  const __grid_constant__ typename S::OwnLedger ledger) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 6) prefetch((&maps.q)[threadIdx.x]);
  Channels<S> channels(shared);
  const int warp = agreed(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= WARPS) {
    shrink_registers<24>();
    if (threadIdx.x == WARPS * LANES) load_tiles(maps, p, schedule, ledger, shared, channels);
  } else {
    grow_registers<240>();
    Warpgroup<T, S>(maps, p, ledger, warp, shared, channels).run();
  }
#endif
}

template <class T, class S>
KernelResult start_typed(const KernelCall& call, const char* name, const Attention& p) {
  const gpu::BlockShape shape{THREADS, sizeof(S)};
  const int room = gpu::capacity(reinterpret_cast<const void*>(sum_gradients<T, S>), shape);
  if (room == 0) return declined("a block does not fit this card");
  const Maps maps{map_of(p, p.q, S::QUERIES), map_of(p, p.k, KEYS),
                  map_of(p, p.v, KEYS),       map_of(p, p.dout, S::QUERIES),
                  map_of(p, p.dk, WARP_ROWS), map_of(p, p.dv, WARP_ROWS)};
  const Schedule schedule(call, p, {Side::Keys, KEYS}, 6 * S::WIDTH + 2 * p.v.width, room);
  const typename S::OwnLedger ledger(call, p);
  KernelResult result = gpu::launch(call, name, open_ledger<T, S::QUERIES, S::WIDTH>, ledger.tiles,
                                    ledger.THREADS, p, ledger);
  if (result.code != KernelResult::Ran) return result;
  result = gpu::launch_shaped(call, name, sum_gradients<T, S>, schedule.blocks(), shape, maps, p,
                              schedule, ledger);
  if (result.code != KernelResult::Ran) return result;
  return gpu::launch(call, name, close_ledger<T, S::QUERIES, S::WIDTH>, ledger.tiles,
                     ledger.THREADS, p, ledger);
}

template <class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  return p.dtype == DType::F16 ? start_typed<__half, S>(call, name, p)
                               : start_typed<__nv_bfloat16, S>(call, name, p);
}

}  // namespace

KernelResult wgmma_backward(const KernelCall& call, const Attention& p) {
  if (const char* reason = unless_boxed(call, p, {p.q, p.k, p.v, p.out, p.dout, p.dq, p.dk, p.dv}))
    return declined(reason);
  if (p.is_deterministic) return declined("it adds in no fixed order");
  if (p.q.width > 192 || p.v.width > 128) return declined("registers do not hold these heads");
  const int widest = std::max(p.q.width, p.v.width);
  if (widest <= 64) return start<Shared<64, 64>>(call, "flash_wgmma_64", p);
  if (widest <= 128) return start<Shared<128, 128>>(call, "flash_wgmma_128", p);
  return start<Shared<192, 128>>(call, "flash_wgmma_192", p);
}

}  // namespace flbench::attention
