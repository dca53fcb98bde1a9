// SPDX-License-Identifier: Apache-2.0
// Split-KV for latent attention, with no wait for the host. All the sequences' tiles of keys are
// laid end to end, and each *worker* takes an equal run of them, however uneven the lengths are. A
// worker is one block for every 64 rows of queries.
//
// A sequence that lies in several runs leaves a partial result from each. Only a run's first and
// last sequences can, so a worker has two slots for them.
#pragma once

#include "ops_optimized/attention/gpu/softmax.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_spec/attention/index_checks.cuh"

namespace flbench::attention::latent {

using namespace gpu::tile;

constexpr int WIDTH = 576, VALUE_WIDTH = 512;
constexpr int ROWS = WARPGROUP_ROWS;
constexpr int KEYS = 64;

/// The tiles from `begin` to `end` of one sequence.
struct Piece {
  int sequence, length, begin, end;
  int slot;  ///< -1 if it is the whole sequence.
};

struct Schedule {
  /// What it costs to start a sequence, in tiles. So many places come before its first.
  static constexpr int START = 1;
  static constexpr int LEAST_RUN = 3;

  /// A sequence of no keys has one tile, which hides them all.
  __device__ static int places_for(int length) { return START + max(tiles_in(length, KEYS), 1); }

  __device__ int run_length(int sequences) const {
    return max(LEAST_RUN, (ends[sequences] + workers - 1) / workers);
  }

  /// Calls `body(piece)` for each of a worker's. A whole warp calls it.
  template <class Body>
  __device__ __forceinline__ void each_piece(const Paged& p, int worker, Body body) const {
    const int run = run_length(p.batches);
    const int first = worker * run;
    int passed = 0;
#pragma unroll 4
    for (int i = lane(); i < p.batches; i += 32) passed += ends[i + 1] <= first;
#pragma unroll 1
    for (int sequence = warp_sum(passed); sequence < p.batches; ++sequence) {
      const int origin = ends[sequence] + START;
      const int tiles = ends[sequence + 1] - origin;
      const int begin = max(first - origin, 0), end = min(first + run - origin, tiles);
      if (__any_sync(~0U, end <= 0)) return;
      const int slot = end - begin == tiles ? -1 : 2 * worker + (begin == 0);
      body(Piece{sequence, p.length(sequence), __shfl_sync(~0U, begin, 0), __shfl_sync(~0U, end, 0),
                 slot});
    }
  }

  __device__ static int warp_sum(int own) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) own += __shfl_xor_sync(~0U, own, distance);
    return own;
  }

  __device__ int64_t row_in_slot(int slot, int row) const { return int64_t{slot} * rows + row; }

  int workers;
  int rows;          ///< Of one sequence: its queries times the heads.
  int* ends;         ///< [sequences + 1]: the places up to each sequence's end, from 0.
  float* partials;   ///< [2 workers, rows, VALUE_WIDTH], not yet divided by the sums.
  RowTotal* totals;  ///< [2 workers, rows]
};

constexpr int PLANNING_THREADS = 256;

/// The first block finds the schedule's ends. Meanwhile the others check the lengths and pages,
/// with `checkers` threads to each sequence.
__global__ void __launch_bounds__(PLANNING_THREADS)
    plan_kernel(const Paged p, const Schedule schedule, int checkers) {
  constexpr int WARPS = PLANNING_THREADS / 32;
  gpu::launch_dependents();
  const int warp = threadIdx.x / 32;
  if (blockIdx.x > 0) {
    const int thread = (blockIdx.x - 1) * PLANNING_THREADS + threadIdx.x;
    if (thread / checkers < p.batches)
      check_sequence(p, thread / checkers, thread % checkers, checkers);
    return;
  }
  __shared__ int sums[WARPS];
  int passed = 0;
  if (threadIdx.x == 0) schedule.ends[0] = 0;
  for (int first = 0; first < p.batches; first += PLANNING_THREADS) {
    const int sequence = first + threadIdx.x;
    int through = sequence < p.batches ? Schedule::places_for(p.length(sequence)) : 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int earlier = __shfl_up_sync(~0U, through, distance);
      if (lane() >= distance) through += earlier;
    }
    __syncthreads();
    if (lane() == 31) sums[warp] = through;
    __syncthreads();
    through += passed;
#pragma unroll
    for (int i = 0; i < WARPS; ++i) {
      through += i < warp ? sums[i] : 0;
      passed += sums[i];
    }
    if (sequence < p.batches) schedule.ends[sequence + 1] = through;
  }
}

constexpr int MERGING_THREADS = 256;

/// How the partial results are shared out. Each sequence has its own blocks if the sequences are
/// few. Otherwise each boundary between runs has, and the first that cuts a sequence takes it.
struct Merging {
  /// The threads of one way, which each have four channels of a row.
  static constexpr int ROW_THREADS = VALUE_WIDTH / 4;

  static Merging of(int sequences, const Schedule& schedule) {
    const int ways = gpu::power_of_two_from(schedule.workers / sequences / 8, 8);
    return {sequences < schedule.workers, ways,
            tiles_in(schedule.rows * ROW_THREADS * ways, MERGING_THREADS)};
  }

  bool by_sequence;
  int ways;    ///< The lanes that divide a long sequence's many parts among them.
  int blocks;  ///< For each sequence or boundary.
};

template <class T>
__global__ void __launch_bounds__(MERGING_THREADS)
    merge_kernel(const Paged p, const Schedule schedule, const Merging merging) {
  constexpr int IN_FLIGHT = 8;
  const int index = blockIdx.x / merging.blocks;
  const int ways = merging.ways, way_lanes = 32 / ways, way = lane() / way_lanes;
  const int warp = (blockIdx.x % merging.blocks * MERGING_THREADS + threadIdx.x) / 32;
  const int vector = warp * way_lanes + lane() % way_lanes;
  const int row = vector / Merging::ROW_THREADS, channel = vector % Merging::ROW_THREADS * 4;
  gpu::grid_dependency_wait();
  const int run = schedule.run_length(p.batches);
  int sequence = index;
  if (!merging.by_sequence) {
    int passed = 0;
#pragma unroll 4
    for (int i = lane(); i < p.batches; i += 32)
      passed += schedule.ends[i + 1] <= (index + 1) * run;
    sequence = Schedule::warp_sum(passed);
  }
  if (sequence == p.batches || row >= schedule.rows) return;
  const int worker = (schedule.ends[sequence] + Schedule::START) / run;
  const int last = (schedule.ends[sequence + 1] - 1) / run;
  if (merging.by_sequence ? worker == last : worker != index) return;

  RowTotal total{-FLT_MAX, 0};
  float4 sum = {};
  const auto add = [&](const RowTotal& its_total, const float4& part) {
    const auto [own, other] = total.merge(its_total);
    sum = {sum.x * own + part.x * other, sum.y * own + part.y * other, sum.z * own + part.z * other,
           sum.w * own + part.w * other};
  };
#pragma unroll 1
  for (int first = worker + way; first <= last; first += IN_FLIGHT * ways) {
    float4 parts[IN_FLIGHT];
    RowTotal totals[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      const int peer = min(first + i * ways, last);
      const int64_t at = schedule.row_in_slot(2 * peer + (peer == worker), row);
      if (i > 1 && first + 2 * ways > last) break;  // Most sequences are in two parts.
      parts[i] = *reinterpret_cast<const float4*>(schedule.partials + at * VALUE_WIDTH + channel);
      totals[i] = schedule.totals[at];
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (first + i * ways > last) break;
      add(totals[i], parts[i]);
    }
  }
#pragma unroll 1
  for (int distance = way_lanes; distance < 32; distance *= 2) {
    const auto other = [&](float own) { return __shfl_xor_sync(~0U, own, distance); };
    add({other(total.row_max), other(total.sum)},
        {other(sum.x), other(sum.y), other(sum.z), other(sum.w)});
  }
  if (way > 0) return;
  const float scale = total.reciprocal();
  T* out = static_cast<T*>(p.out.data) + (int64_t{sequence} * schedule.rows + row) * VALUE_WIDTH;
  *reinterpret_cast<uint2*>(out + channel) = {gpu::rounded_pair<T>(sum.x * scale, sum.y * scale),
                                              gpu::rounded_pair<T>(sum.z * scale, sum.w * scale)};
}

}  // namespace flbench::attention::latent
