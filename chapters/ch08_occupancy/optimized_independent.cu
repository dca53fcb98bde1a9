// SPDX-License-Identifier: Apache-2.0
// The bound is FMA throughput. The coefficients move to shared memory, which frees registers and
// raises occupancy. Each thread takes eight points, for instruction-level parallelism: their chains
// hide each other's latency, and share each coefficient that is read.
#include "chapters/ch08_occupancy/polynomial.h"
#include "chapters/ch08_occupancy/resources.cuh"

namespace flbench::chapters::occupancy {
namespace {

constexpr int THREADS = 256;
constexpr int CHAINS = 8;
/// It holds the compiler to the registers that let so many blocks be resident. Turing's SM has room
/// for only 1024 threads.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr int LEAST_BLOCKS = 4;
#else
constexpr int LEAST_BLOCKS = 6;
#endif

__global__ void __launch_bounds__(THREADS, LEAST_BLOCKS) many_chains(Polynomial p) {
  static_assert(TERMS <= THREADS);
  __shared__ __align__(16) float coefficients[TERMS];
  if (threadIdx.x < TERMS) coefficients[threadIdx.x] = p.coefficients[threadIdx.x];
  const int64_t first = int64_t{blockIdx.x} * THREADS * CHAINS + threadIdx.x;
  float x[CHAINS], y[CHAINS] = {};
#pragma unroll
  for (int c = 0; c < CHAINS; ++c)
    x[c] = first + c * THREADS < p.count ? p.x[first + c * THREADS] : 0;
  __syncthreads();
#pragma unroll 32
  for (int k = 0; k < TERMS; ++k) {
#pragma unroll
    for (int c = 0; c < CHAINS; ++c) y[c] = y[c] * x[c] + coefficients[k];
  }
#pragma unroll
  for (int c = 0; c < CHAINS; ++c) {
    if (first + c * THREADS < p.count) p.y[first + c * THREADS] = y[c];
  }
}

class ManyChains final : public Technique {
  KernelResult run(const KernelCall& call) override {
    const Polynomial p(call);
    return gpu::launch(call, "eight_chains", many_chains, ceil_div(p.count, THREADS * CHAINS),
                       THREADS, p);
  }

  Facts facts(const KernelCall& /*call*/) override { return resources(many_chains, THREADS); }
};

const bool IS_ADDED = add_technique<ManyChains>({"polynomial", "cuda", "optimized"});

}  // namespace
}  // namespace flbench::chapters::occupancy
