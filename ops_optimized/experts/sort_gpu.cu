// SPDX-License-Identifier: Apache-2.0
// Sorts the pairs by expert on a GPU, stably and with no atomics. The bound is launch latency. A
// block counts within a chunk of pairs, whose ids it holds in shared memory. One chunk is then
// sorted already. With several, the counts are summed over the chunks before each.
#include "ops_spec/experts/id_check.cuh"
#include "ops_spec/experts/kernel_operands.h"

namespace flbench::experts {
namespace {

constexpr int CHUNK = 512;
constexpr int SUMMING_THREADS = 64;

/// `counts[chunk][e]` is how many of the chunk's pairs have an id up to e. Each pair's place is its
/// rank among those of its expert, and in a single chunk among all.
__global__ void __launch_bounds__(CHUNK) count_in_chunk(const Routing r, int32_t* counts) {
  __shared__ int ids[CHUNK];
  const int own = threadIdx.x;
  const int64_t first = int64_t{blockIdx.x} * CHUNK;
  const int size = r.pairs - first < CHUNK ? static_cast<int>(r.pairs - first) : CHUNK;
  if (own < size) ids[own] = checked_id(r.ids[first + own], r.experts);
  __syncthreads();
  for (int expert = own; expert < r.experts; expert += CHUNK) {
    int count = 0;
    for (int i = 0; i < size; ++i) count += ids[i] <= expert;
    counts[blockIdx.x * r.experts + expert] = count;
  }
  if (own >= size) return;
  const int id = ids[own];
  const int lowest = gridDim.x == 1 ? 0 : id;
  int rank = 0;
  for (int i = 0; i < size; ++i) rank += ids[i] >= lowest && ids[i] < id + (i < own);
  r.places[first + own] = id < r.experts ? rank : NOWHERE;
}

__global__ void sum_over_chunks(const Routing r, const int32_t* __restrict__ counts,
                                int32_t* __restrict__ before, int64_t chunks) {
  const int64_t expert = int64_t{blockIdx.x} * SUMMING_THREADS + threadIdx.x;
  if (expert >= r.experts) return;
  int32_t sum = 0;
#pragma unroll 32
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    before[chunk * r.experts + expert] = sum;
    sum += counts[chunk * r.experts + expert];
  }
  r.ends[expert] = sum;
}

__global__ void __launch_bounds__(CHUNK) place_pairs(const Routing r, const int32_t* before) {
  const int64_t pair = int64_t{blockIdx.x} * CHUNK + threadIdx.x;
  if (pair >= r.pairs || r.ids[pair] == r.experts) return;
  const int64_t id = r.ids[pair];
  const int32_t* own = before + blockIdx.x * r.experts + id;
  r.places[pair] += own[0] + (id == 0 ? 0 : r.ends[id - 1] - own[-1]);
}

KernelResult sort_pairs(const KernelCall& call) {
  const Routing r(call);
  const int64_t chunks = gpu::ceil_div(r.pairs, CHUNK);
  if (chunks == 1) return gpu::launch(call, "one_chunk", count_in_chunk, 1, CHUNK, r, r.ends);
  auto* counts = static_cast<int32_t*>(call.workspace(2 * chunks * r.experts * sizeof(int32_t)));
  int32_t* before = counts + chunks * r.experts;
  KernelResult result = gpu::launch(call, "", count_in_chunk, chunks, CHUNK, r, counts);
  if (result.code != KernelResult::Ran) return result;
  result = gpu::launch(call, "", sum_over_chunks, gpu::ceil_div(r.experts, SUMMING_THREADS),
                       SUMMING_THREADS, r, counts, before, chunks);
  if (result.code != KernelResult::Ran) return result;
  return gpu::launch(call, "chunks", place_pairs, chunks, CHUNK, r, before);
}

FLBENCH_KERNEL("moe:sort", FLBENCH_GPU_PLATFORM, "optimized", sort_pairs);

}  // namespace
}  // namespace flbench::experts
