// SPDX-License-Identifier: Apache-2.0
// The gradients of a chunk's vectors, once both scans have left their trails. A block has one chunk
// of one key head, and a thread for each channel. The tensor cores sum over the value columns; the
// rest is within a channel, in fp32.
#pragma once

#include "ops_optimized/linear_attention/gpu/walk.cuh"

namespace flbench::linear_attention {

/// Sums over channels that a step needs.
enum Total { ALONG_QUERY, ALONG_KEY, BY_BETA, BY_GATE, TOTALS };

/// The block's shared memory: this, a Desk for each team, and if heads share keys, a Desk's worth
/// more for each, where their gradients add up.
struct alignas(16) Board {
  float pairs[PAIRINGS][CHUNK][CHUNK];
  float totals[TOTALS][CHUNK];
  float factors[FACTORS][CHUNK];
};

struct alignas(16) Desk {
  float rows[ROLES][CHUNK][TEAM + 4];
  float carried[TEAM];
};

template <class E>
struct BackwardPlan {
  Packet<E> packets;
  Trail<E> forward, back;
  /// [slots, heads, 2, channels]: of the rate's gradient, then the bias's or the bonus's. May be
  /// null.
  float* shares;
  int lead;  ///< In blocks, of the prefetches.
};

template <class Rules>
__device__ constexpr bool is_used(int role) {
  return role == PROBES ? Rules::HAS_PROBE : role != DIRECT || Rules::HAS_DIRECT;
}

/// What a team needs of 16 value columns, for its two squares of channels.
template <class E, class Rules>
struct Columns {
  __device__ void load(const Recurrence& p, const BackwardPlan<E>& plan, Span steps, Picks queries,
                       int64_t chunk, int head, int n) {
    const int own = threadIdx.x / TEAM * 2 * TEAM + own_lane();
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      first[s] = plan.forward.state(chunk, n)[own + s * TEAM];
      last[s] = plan.back.state(chunk, n)[own + s * TEAM];
    }
    rows[SOLVED] = plan.forward.written(chunk, n)[own_lane()];
    if (Rules::HAS_PROBE) rows[PROBES] = plan.back.written(chunk, n)[own_lane()];
    const Strip<E> strip(p, head, n * SIDE);
    rows[ASKS] = strip.load(DOUT, queries);
    if (Rules::HAS_DIRECT) rows[DIRECT] = strip.load(VALUE, Picks::every(steps));
  }

  Square<E> first[2], last[2], rows[ROLES];
};

template <class E, class Rules>
struct ColumnSums {
  __device__ void add(const Columns<E, Rules>& c) {
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      const Square<E> first = c.first[s].turned();
      const Square<E> last = c.last[s].turned();
      E::multiply(carried[s], first, last);
#pragma unroll
      for (int role = 0; role < ROLES; ++role) {
        if (is_used<Rules>(role))
          E::multiply(products[s][role], role < SOLVED ? first : last, c.rows[role]);
      }
    }
#pragma unroll
    for (int pairing = 0; pairing < PAIRINGS; ++pairing) {
      const Role reader = pairing % 2 == 1 ? ASKS : PROBES;
      const Role writer = pairing / 2 == 1 ? DIRECT : SOLVED;
      if (is_used<Rules>(reader) && is_used<Rules>(writer))
        E::multiply(pairs[pairing], c.rows[reader], c.rows[writer]);
    }
  }

  Sums products[2][ROLES] = {};
  Sums carried[2] = {};
  Sums pairs[PAIRINGS] = {};
};

/// Leaves on the desk each reader's product with the first state, and each writer's with the
/// gradient of the last; and on the board the gradients of P.
template <class E, class Rules>
__device__ void sum_over_columns(const Recurrence& p, const BackwardPlan<E>& plan, Span steps,
                                 int64_t chunk, int head, Board& board, Desk& desk) {
  // As many as the registers hold are on their way at once.
  constexpr int AT_ONCE = Rules::HAS_DIRECT ? 2 : 4;
  const Picks queries = Picks::queries(p, steps);
  ColumnSums<E, Rules> sums;
  Columns<E, Rules> columns[AT_ONCE];
  int n = 0;
#pragma unroll 1
  for (; E::ROUNDS && n + AT_ONCE <= plan.forward.strips; n += AT_ONCE) {
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) columns[i].load(p, plan, steps, queries, chunk, head, n + i);
#pragma unroll
    for (const auto& some : columns) sums.add(some);
  }
#pragma unroll 1
  for (; n < plan.forward.strips; ++n) {
    columns[0].load(p, plan, steps, queries, chunk, head, n);
    sums.add(columns[0]);
  }
  // The scale goes with the output's gradient, so that the query is of unit length.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = Sums::row(i);
    const int column = Sums::column(i);
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      if (row == column) desk.carried[s * SIDE + row] = sums.carried[s].x[i];
#pragma unroll
      for (int role = 0; role < ROLES; ++role) {
        if (is_used<Rules>(role))
          desk.rows[role][column][s * SIDE + row] =
              sums.products[s][role].x[i] * (role == ASKS ? p.scale : 1);
      }
    }
#pragma unroll
    for (int pairing = 0; pairing < (Rules::HAS_DIRECT ? 4 : 2); ++pairing) {
      if (threadIdx.x < TEAM)
        board.pairs[pairing][row][column] =
            sums.pairs[pairing].x[i] * (pairing % 2 == 1 ? p.scale : 1);
    }
  }
}

/// Each thread has put its terms of each Total on its desk.
__device__ inline void sum_over_channels(Board& board, const Desk* desks) {
  __syncthreads();
  if (threadIdx.x < TOTALS * CHUNK) {
    float sum = 0;
    for (int team = 0; team < blockDim.x / TEAM; ++team) {
#pragma unroll
      for (int c = 0; c < TEAM; ++c)
        sum += desks[team].rows[threadIdx.x / CHUNK][threadIdx.x % CHUNK][c];
    }
    board.totals[threadIdx.x / CHUNK][threadIdx.x % CHUNK] = sum;
  }
  __syncthreads();
}

/// Turns the gradient of a channel's log decays into that of its gates. Returns its shares of the
/// rate's and the bias's.
__device__ inline float2 through_activation(const Recurrence& p, const Track& track, int head,
                                            float (&gradient)[CHUNK]) {
  float2 shares = {0, 0};
  if (!p.has(LOG_RATE) || track.rows.mask == 0) return shares;
  float gates[CHUNK];
  Loaded(p.inputs[GATE], p.gate_dtype, track).convert(gates);
  const auto activation = p.activation(head, threadIdx.x);
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    const Activated gate = activation.fused<QuickMath>(gates[t]);
    const float own = track.rows.has(t) ? gradient[t] : 0;
    shares.x += own * gate.by_rate;
    shares.y += gradient[t] = own * gate.slope;
  }
  return shares;
}

/// From the gradients of the delta rule's roles to those of q and k, which it leaves in ASKS and
/// SOLVED, and beta's.
template <class Work>
__device__ void through_delta_rule(const Recurrence& p, Span steps, int head, Board& board,
                                   Desk* desks, Work& w) {
  auto& terms = desks[threadIdx.x / TEAM].rows;
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    const float key = -w.vectors[PROBES][t];
    terms[BY_BETA][t][own_lane()] = key * w.gradients[SOLVED][t];
    w.gradients[SOLVED][t] =
        w.gradients[SOLVED][t] * board.factors[STRENGTH][t] - w.gradients[PROBES][t];
    terms[ALONG_KEY][t][own_lane()] = key * w.gradients[SOLVED][t];
    terms[ALONG_QUERY][t][own_lane()] = w.vectors[ASKS][t] * w.gradients[ASKS][t];
    terms[BY_GATE][t][own_lane()] = w.by_log_decay[t];
  }
  sum_over_channels(board, desks);
  if (threadIdx.x < steps.count) {
    const int t = threadIdx.x;
    Any::write(p.outputs[BETA], p.beta_dtype, (steps.first + t) * p.heads + head,
               board.totals[BY_BETA][t]);
    const Picks gates = Picks::gates(p, steps);
    if (p.gate_width == 1 && gates.has(t))
      Any::write(p.outputs[GATE], p.gate_dtype, p.gate_at(gates.row(t), head, 0),
                 board.totals[BY_GATE][t]);
  }
  if (!p.normalizes) return;
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    w.gradients[ASKS][t] =
        (w.gradients[ASKS][t] - w.vectors[ASKS][t] * board.totals[ALONG_QUERY][t]) *
        board.factors[QUERY_NORM][t];
    w.gradients[SOLVED][t] =
        (w.gradients[SOLVED][t] + w.vectors[PROBES][t] * board.totals[ALONG_KEY][t]) *
        -board.factors[OF_PROBES][t];
  }
}

/// Adds the share of each step's own value in its result. Returns that of the bonus's gradient.
template <class Work>
__device__ float through_bonus(float bonus, const Board& board, Work& w) {
  float share = 0;
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    const float weight = board.pairs[ASKS_SOLVED][t][t];
    w.gradients[ASKS][t] += weight * bonus * w.vectors[SOLVED][t];
    w.gradients[SOLVED][t] += weight * bonus * w.vectors[ASKS][t];
    share += weight * w.vectors[ASKS][t] * w.vectors[SOLVED][t];
  }
  return share;
}

/// Adds to what the group's earlier heads left in `kept`, and leaves the sum there.
__device__ inline void add_to_group(float (&kept)[CHUNK][TEAM + 4], bool is_first,
                                    float (&own)[CHUNK]) {
#pragma unroll
  for (int t = 0; t < CHUNK; ++t)
    kept[t][own_lane()] = own[t] += is_first ? 0 : kept[t][own_lane()];
}

template <class E, class Rules>
__global__ void __launch_bounds__(MAX_WIDTH)
    gradients(const Recurrence p, const BackwardPlan<E> plan) {
  constexpr bool IS_DELTA = Rules::HAS_PROBE && !Rules::HAS_DIRECT;
  constexpr Role OF_KEY = Rules::HAS_DIRECT ? DIRECT : SOLVED;
  Board& board = *reinterpret_cast<Board*>(gpu::dynamic_memory());
  Desk* desks = reinterpret_cast<Desk*>(&board + 1);
  Desk& desk = desks[threadIdx.x / TEAM];
  const int channel = threadIdx.x;
  const int64_t slot = blockIdx.x / p.key_heads;
  const int first_head = blockIdx.x % p.key_heads * p.group;
  const Span steps = p.packing.chunk_in(slot, CHUNK, p.repeats);
  if (steps.count == 0) return;

#pragma unroll 1
  for (int head = first_head; head < first_head + p.group; ++head) {
    const int64_t chunk = slot * p.heads + head;
    if (threadIdx.x < TEAM) Channel<E, Rules>::prefetch_all(p, steps, head);
    if (head != first_head) __syncthreads();
    Packet<E> packet = plan.packets;
    packet.data += chunk * packet.bytes(p.rule);
    if (4 * threadIdx.x < (STRENGTH + 1) * CHUNK) {
      gpu::async_copy::start(reinterpret_cast<float4*>(board.factors) + threadIdx.x,
                             packet.factors(OF_ASKS) + 4 * threadIdx.x);
    }
    gpu::async_copy::commit();
    sum_over_columns<E, Rules>(p, plan, steps, chunk, head, board, desk);
    // Memory would be idle during the arithmetic below, so it fetches for a block that starts soon.
    if (blockIdx.x + plan.lead < gridDim.x) {
      const int bytes = plan.forward.count(1) * sizeof(Square<E>);
      prefetch_run(plan.forward.state(chunk + plan.lead * p.group, 0), bytes);
      prefetch_run(plan.back.state(chunk + plan.lead * p.group, 0), bytes);
    }
    const Channel<E, Rules> given(p, steps, head, channel);
    gpu::async_copy::wait<0>();
    __syncthreads();

    ChannelGradients<Rules, float> w;
#pragma unroll
    for (int t = 0; t < CHUNK; ++t) {
      w.decays[t] = given.decays[t];
#pragma unroll
      for (int role = 0; role < (Rules::HAS_DIRECT ? ROLES : DIRECT); ++role) {
        const Factor factor = role == ASKS ? QUERY_NORM : role == PROBES ? OF_PROBES : OF_SOLVED;
        w.vectors[role][t] = given.vectors[role][t] * (IS_DELTA ? board.factors[factor][t] : 1);
        w.gradients[role][t] = desk.rows[role][t][own_lane()];
      }
    }
    w.compute(desk.carried[own_lane()],
              [&](Pairing pairing, int i, int j) { return board.pairs[pairing][i][j]; });

    const Picks every = Picks::every(steps);
    const Track of_gate = Track::of_gates(p, Picks::gates(p, steps), head, channel);
    float2 shares = {0, 0};
    if constexpr (IS_DELTA) {
      shares = through_activation(p, of_gate, head, w.by_log_decay);
      through_delta_rule(p, steps, head, board, desks, w);
    } else if constexpr (Rules::HAS_DIRECT) {
      const Track of_probe = Track::of_probes(p, every, head, channel);
      of_probe.store(p.outputs[PROBE], E::dtype(p), w.gradients[PROBES]);
      of_probe.store(p.outputs[WRITER], E::dtype(p), w.gradients[SOLVED]);
    } else {
      const float bonus = channel < p.width ? p.in<float>(BONUS)[head * p.width + channel] : 0;
      shares.y = through_bonus(bonus, board, w);
    }
    if (!IS_DELTA || p.gate_width > 1) of_gate.store(p.outputs[GATE], p.gate_dtype, w.by_log_decay);
    if (plan.shares != nullptr) {
      plan.shares[2 * chunk * blockDim.x + channel] = shares.x;
      plan.shares[(2 * chunk + 1) * blockDim.x + channel] = shares.y;
    }
    if (p.group > 1) {
      auto& kept = desks[(blockDim.x + threadIdx.x) / TEAM].rows;
      add_to_group(kept[0], head == first_head, w.gradients[ASKS]);
      add_to_group(kept[1], head == first_head, w.gradients[OF_KEY]);
    }
    if (head + 1 < first_head + p.group) continue;
    Track::of_keys(p, Picks::queries(p, steps), head, channel)
        .store(p.outputs[QUERY], E::dtype(p), w.gradients[ASKS]);
    Track::of_keys(p, every, head, channel).store(p.outputs[KEY], E::dtype(p), w.gradients[OF_KEY]);
  }
}

}  // namespace flbench::linear_attention
