// SPDX-License-Identifier: Apache-2.0
// Each thread reads the coefficients once and keeps them in registers, which looks thrifty. But few
// such warps fit on an SM, so occupancy is low. Each has one dependency chain and one load in
// flight, so on most cycles no warp is eligible to issue.
#include "chapters/ch08_occupancy/polynomial.h"
#include "chapters/ch08_occupancy/resources.cuh"

namespace flbench::chapters::occupancy {
namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS) one_chain(Polynomial p) {
  float held[TERMS];
#pragma unroll
  for (int k = 0; k < TERMS; ++k) held[k] = p.coefficients[k];
  const int64_t stride = int64_t{gridDim.x} * THREADS;
  for (int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x; i < p.count; i += stride) {
    const float x = p.x[i];
    float y = held[0];
#pragma unroll
    for (int k = 1; k < TERMS; ++k) y = y * x + held[k];
    p.y[i] = y;
  }
}

class OneChain final : public Technique {
  KernelResult run(const KernelCall& call) override {
    return gpu::launch(call, "one_chain", one_chain, blocks_per_sm_ * call.device->processors,
                       THREADS, Polynomial(call));
  }

  Facts facts(const KernelCall& /*call*/) override { return resources(one_chain, THREADS); }

  int blocks_per_sm_ = resident_blocks(one_chain, THREADS);
};

const bool IS_ADDED = add_technique<OneChain>({"polynomial", "cuda", "baseline"});

}  // namespace
}  // namespace flbench::chapters::occupancy
