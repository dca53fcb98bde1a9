// SPDX-License-Identifier: Apache-2.0
// The gradients of a chunk's vectors, from the chunk states and their gradients that the two scans
// saved. A block has one chunk of one key head, and a thread for each channel. The tensor cores sum
// over the value columns, and the rest is within a channel, in fp32.
#pragma once

#include "ops_optimized/linear_attention/gpu/scan.cuh"

namespace flbench::linear_attention {

/// Sums over channels that a step needs.
enum Total { ALONG_QUERY, ALONG_KEY, BY_BETA, BY_GATE, TOTALS };

/// The block's shared memory is this, and a WarpStorage for each warp. If heads share keys, each
/// warp has a second one, where their gradients add up.
struct alignas(16) BlockStorage {
  float pairs[PAIRINGS][CHUNK][CHUNK];
  float totals[TOTALS][CHUNK];
  float scales[STEP_SCALES][CHUNK];
};

struct alignas(16) WarpStorage {
  float rows[ROLES][CHUNK][LOGICAL_WARP + 4];
  float state_dot[LOGICAL_WARP];
};

template <class Mma>
struct BackwardPlan {
  WyChunk<Mma> wy_chunks;
  ChunkStates<Mma> forward, back;
  /// [slots, heads, 2, channels]: of the rate's gradient, then the bias's or the bonus's. May be
  /// null.
  float* partials;
  int prefetch_distance;  ///< In blocks.
};

template <class Rules>
__device__ constexpr bool is_used(int role) {
  return role == PROBES ? Rules::HAS_PROBE : role != DIRECT || Rules::HAS_DIRECT;
}

/// What a warp needs of 16 value columns, for its two fragments of channels.
template <class Mma, class Rules>
struct Columns {
  __device__ void load(const Recurrence& p, const BackwardPlan<Mma>& plan, Span steps,
                       StepMask queries, int64_t chunk, int head, int n) {
    const int own = threadIdx.x / LOGICAL_WARP * 2 * LOGICAL_WARP + lane();
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      first[s] = plan.forward.state(chunk, n)[own + s * LOGICAL_WARP];
      last[s] = plan.back.state(chunk, n)[own + s * LOGICAL_WARP];
    }
    rows[SOLVED] = plan.forward.v_new(chunk, n)[lane()];
    if (Rules::HAS_PROBE) rows[PROBES] = plan.back.v_new(chunk, n)[lane()];
    const ValueTile<Mma> v_tile(p, head, n * SIDE);
    rows[QUERIES] = v_tile.load(DOUT, queries);
    if (Rules::HAS_DIRECT) rows[DIRECT] = v_tile.load(VALUE, StepMask::every(steps));
  }

  Fragment<Mma> first[2], last[2], rows[ROLES];
};

template <class Mma, class Rules>
struct ColumnAccumulators {
  __device__ void add(const Columns<Mma, Rules>& c) {
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      const Fragment<Mma> first = c.first[s].transposed();
      const Fragment<Mma> last = c.last[s].transposed();
      Mma::mma(state_dot[s], first, last);
#pragma unroll
      for (int role = 0; role < ROLES; ++role) {
        if (is_used<Rules>(role))
          Mma::mma(inter_chunk[s][role], role < SOLVED ? first : last, c.rows[role]);
      }
    }
#pragma unroll
    for (int pairing = 0; pairing < PAIRINGS; ++pairing) {
      const Role reader = pairing % 2 == 1 ? QUERIES : PROBES;
      const Role writer = pairing / 2 == 1 ? DIRECT : SOLVED;
      if (is_used<Rules>(reader) && is_used<Rules>(writer))
        Mma::mma(pairs[pairing], c.rows[reader], c.rows[writer]);
    }
  }

  Acc inter_chunk[2][ROLES] = {};
  Acc state_dot[2] = {};
  Acc pairs[PAIRINGS] = {};
};

/// Leaves in the warp's storage the inter-chunk terms of the readers' and the writers' gradients,
/// and in the block's the gradients of P.
template <class Mma, class Rules>
__device__ void sum_over_columns(const Recurrence& p, const BackwardPlan<Mma>& plan, Span steps,
                                 int64_t chunk, int head, BlockStorage& block,
                                 WarpStorage& own_storage) {
  // As many loads as the registers hold are in flight at once.
  constexpr int UNROLL = Rules::HAS_DIRECT ? 2 : 4;
  const StepMask queries = StepMask::queries(p, steps);
  ColumnAccumulators<Mma, Rules> acc;
  Columns<Mma, Rules> columns[UNROLL];
  int n = 0;
#pragma unroll 1
  for (; Mma::ROUNDS && n + UNROLL <= plan.forward.v_tiles; n += UNROLL) {
#pragma unroll
    for (int i = 0; i < UNROLL; ++i) columns[i].load(p, plan, steps, queries, chunk, head, n + i);
#pragma unroll
    for (const auto& some : columns) acc.add(some);
  }
#pragma unroll 1
  for (; n < plan.forward.v_tiles; ++n) {
    columns[0].load(p, plan, steps, queries, chunk, head, n);
    acc.add(columns[0]);
  }
  // The scale goes with the output's gradient, so that the query is of unit length.
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = Acc::row(i);
    const int column = Acc::column(i);
#pragma unroll
    for (int s = 0; s < 2; ++s) {
      if (row == column) own_storage.state_dot[s * SIDE + row] = acc.state_dot[s].values[i];
#pragma unroll
      for (int role = 0; role < ROLES; ++role) {
        if (is_used<Rules>(role))
          own_storage.rows[role][column][s * SIDE + row] =
              acc.inter_chunk[s][role].values[i] * (role == QUERIES ? p.scale : 1);
      }
    }
#pragma unroll
    for (int pairing = 0; pairing < (Rules::HAS_DIRECT ? 4 : 2); ++pairing) {
      if (threadIdx.x < LOGICAL_WARP)
        block.pairs[pairing][row][column] =
            acc.pairs[pairing].values[i] * (pairing % 2 == 1 ? p.scale : 1);
    }
  }
}

/// Each thread must have put its terms of each Total in its warp's storage.
__device__ inline void sum_over_channels(BlockStorage& block, const WarpStorage* warp_storage) {
  __syncthreads();
  if (threadIdx.x < TOTALS * CHUNK) {
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / LOGICAL_WARP; ++warp) {
#pragma unroll
      for (int c = 0; c < LOGICAL_WARP; ++c)
        sum += warp_storage[warp].rows[threadIdx.x / CHUNK][threadIdx.x % CHUNK][c];
    }
    block.totals[threadIdx.x / CHUNK][threadIdx.x % CHUNK] = sum;
  }
  __syncthreads();
}

/// Turns the gradient of a channel's log decays into that of its gates. Returns its partial sums of
/// the rate's and the bias's gradients.
__device__ inline float2 through_activation(const Recurrence& p, const ChannelView& view, int head,
                                            float (&gradient)[CHUNK]) {
  float2 partials = {0, 0};
  if (!p.has(LOG_RATE) || view.rows.mask == 0) return partials;
  float gates[CHUNK];
  RawChannel(p.inputs[GATE], p.gate_dtype, view).convert(gates);
  const auto activation = p.activation(head, threadIdx.x);
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    const Activated gate = activation.fused<FastMath>(gates[t]);
    const float own = view.rows.has(t) ? gradient[t] : 0;
    partials.x += own * gate.by_rate;
    partials.y += gradient[t] = own * gate.slope;
  }
  return partials;
}

/// From the gradients of the delta rule's roles to those of q and k, which it leaves in QUERIES and
/// SOLVED, and beta's.
template <class Work>
__device__ void through_delta_rule(const Recurrence& p, Span steps, int head, BlockStorage& block,
                                   WarpStorage* warp_storage, Work& w) {
  auto& terms = warp_storage[threadIdx.x / LOGICAL_WARP].rows;
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    const float key = -w.vectors[PROBES][t];
    terms[BY_BETA][t][lane()] = key * w.gradients[SOLVED][t];
    w.gradients[SOLVED][t] =
        w.gradients[SOLVED][t] * block.scales[STEP_BETA][t] - w.gradients[PROBES][t];
    terms[ALONG_KEY][t][lane()] = key * w.gradients[SOLVED][t];
    terms[ALONG_QUERY][t][lane()] = w.vectors[QUERIES][t] * w.gradients[QUERIES][t];
    terms[BY_GATE][t][lane()] = w.dlog_decay[t];
  }
  sum_over_channels(block, warp_storage);
  if (threadIdx.x < steps.count) {
    const int t = threadIdx.x;
    Any::write(p.outputs[BETA], p.beta_dtype, (steps.first + t) * p.heads + head,
               block.totals[BY_BETA][t]);
    const StepMask gates = StepMask::gates(p, steps);
    if (p.gate_width == 1 && gates.has(t))
      Any::write(p.outputs[GATE], p.gate_dtype, p.gate_at(gates.row(t), head, 0),
                 block.totals[BY_GATE][t]);
  }
  if (!p.normalizes) return;
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    w.gradients[QUERIES][t] =
        (w.gradients[QUERIES][t] - w.vectors[QUERIES][t] * block.totals[ALONG_QUERY][t]) *
        block.scales[QUERY_NORM][t];
    w.gradients[SOLVED][t] =
        (w.gradients[SOLVED][t] + w.vectors[PROBES][t] * block.totals[ALONG_KEY][t]) *
        -block.scales[PROBE_SCALE][t];
  }
}

/// Adds the gradients of the bonus term. Returns the partial sum of the bonus's own gradient.
template <class Work>
__device__ float through_bonus(float bonus, const BlockStorage& block, Work& w) {
  float partial = 0;
#pragma unroll
  for (int t = 0; t < CHUNK; ++t) {
    const float weight = block.pairs[QUERIES_SOLVED][t][t];
    w.gradients[QUERIES][t] += weight * bonus * w.vectors[SOLVED][t];
    w.gradients[SOLVED][t] += weight * bonus * w.vectors[QUERIES][t];
    partial += weight * w.vectors[QUERIES][t] * w.vectors[SOLVED][t];
  }
  return partial;
}

/// Adds to what the group's earlier heads left in `group_sum`, and leaves the sum there.
__device__ inline void add_to_group(float (&group_sum)[CHUNK][LOGICAL_WARP + 4], bool is_first,
                                    float (&own)[CHUNK]) {
#pragma unroll
  for (int t = 0; t < CHUNK; ++t)
    group_sum[t][lane()] = own[t] += is_first ? 0 : group_sum[t][lane()];
}

template <class Mma, class Rules>
__global__ void __launch_bounds__(MAX_WIDTH)
    gradients_kernel(const Recurrence p, const BackwardPlan<Mma> plan) {
  constexpr bool IS_DELTA = Rules::HAS_PROBE && !Rules::HAS_DIRECT;
  constexpr Role OF_KEY = Rules::HAS_DIRECT ? DIRECT : SOLVED;
  BlockStorage& block = *reinterpret_cast<BlockStorage*>(gpu::dynamic_memory());
  WarpStorage* warp_storage = reinterpret_cast<WarpStorage*>(&block + 1);
  WarpStorage& own_storage = warp_storage[threadIdx.x / LOGICAL_WARP];
  const int channel = threadIdx.x;
  const int64_t slot = blockIdx.x / p.key_heads;
  const int first_head = blockIdx.x % p.key_heads * p.group;
  const Span steps = p.packing.chunk_in(slot, CHUNK, p.repeats);
  if (steps.count == 0) return;

#pragma unroll 1
  for (int head = first_head; head < first_head + p.group; ++head) {
    const int64_t chunk = slot * p.heads + head;
    if (threadIdx.x < LOGICAL_WARP) Channel<Mma, Rules>::prefetch_all(p, steps, head);
    if (head != first_head) __syncthreads();
    WyChunk<Mma> wy = plan.wy_chunks;
    wy.data += chunk * wy.bytes(p.rule);
    if (4 * threadIdx.x < (STEP_BETA + 1) * CHUNK) {
      gpu::async_copy::start(reinterpret_cast<float4*>(block.scales) + threadIdx.x,
                             wy.scales(QUERY_SCALE) + 4 * threadIdx.x);
    }
    gpu::async_copy::commit();
    sum_over_columns<Mma, Rules>(p, plan, steps, chunk, head, block, own_storage);
    // Memory would be idle during the arithmetic below, so prefetch for a block that starts soon.
    if (blockIdx.x + plan.prefetch_distance < gridDim.x) {
      const int bytes = plan.forward.count(1) * sizeof(Fragment<Mma>);
      gpu::prefetch_by_block(plan.forward.state(chunk + plan.prefetch_distance * p.group, 0),
                             bytes);
      gpu::prefetch_by_block(plan.back.state(chunk + plan.prefetch_distance * p.group, 0), bytes);
    }
    const Channel<Mma, Rules> given(p, steps, head, channel);
    gpu::async_copy::wait<0>();
    __syncthreads();

    ChannelGradients<Rules, float> w;
#pragma unroll
    for (int t = 0; t < CHUNK; ++t) {
      w.decays[t] = given.decays[t];
#pragma unroll
      for (int role = 0; role < (Rules::HAS_DIRECT ? ROLES : DIRECT); ++role) {
        const StepScale scale = role == QUERIES  ? QUERY_NORM
                                : role == PROBES ? PROBE_SCALE
                                                 : SOLVED_SCALE;
        w.vectors[role][t] = given.vectors[role][t] * (IS_DELTA ? block.scales[scale][t] : 1);
        w.gradients[role][t] = own_storage.rows[role][t][lane()];
      }
    }
    w.compute(own_storage.state_dot[lane()],
              [&](Pairing pairing, int i, int j) { return block.pairs[pairing][i][j]; });

    const StepMask every = StepMask::every(steps);
    const ChannelView of_gate = ChannelView::of_gates(p, StepMask::gates(p, steps), head, channel);
    float2 partials = {0, 0};
    if constexpr (IS_DELTA) {
      partials = through_activation(p, of_gate, head, w.dlog_decay);
      through_delta_rule(p, steps, head, block, warp_storage, w);
    } else if constexpr (Rules::HAS_DIRECT) {
      const ChannelView of_probe = ChannelView::of_probes(p, every, head, channel);
      of_probe.store(p.outputs[PROBE], operand_dtype<Mma>(p), w.gradients[PROBES]);
      of_probe.store(p.outputs[WRITER], operand_dtype<Mma>(p), w.gradients[SOLVED]);
    } else {
      const float bonus = channel < p.width ? p.in<float>(BONUS)[head * p.width + channel] : 0;
      partials.y = through_bonus(bonus, block, w);
    }
    if (!IS_DELTA || p.gate_width > 1) of_gate.store(p.outputs[GATE], p.gate_dtype, w.dlog_decay);
    if (plan.partials != nullptr) {
      plan.partials[2 * chunk * blockDim.x + channel] = partials.x;
      plan.partials[(2 * chunk + 1) * blockDim.x + channel] = partials.y;
    }
    if (p.group > 1) {
      auto& group_sum = warp_storage[(blockDim.x + threadIdx.x) / LOGICAL_WARP].rows;
      add_to_group(group_sum[0], head == first_head, w.gradients[QUERIES]);
      add_to_group(group_sum[1], head == first_head, w.gradients[OF_KEY]);
    }
    if (head + 1 < first_head + p.group) continue;
    ChannelView::of_keys(p, StepMask::queries(p, steps), head, channel)
        .store(p.outputs[QUERY], operand_dtype<Mma>(p), w.gradients[QUERIES]);
    ChannelView::of_keys(p, every, head, channel)
        .store(p.outputs[KEY], operand_dtype<Mma>(p), w.gradients[OF_KEY]);
  }
}

}  // namespace flbench::linear_attention
