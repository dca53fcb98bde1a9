// SPDX-License-Identifier: Apache-2.0
// A launch for each step. The GPU has finished each one before the host has queued the next.
#include "chapters/ch12_graphs/diffusion.cuh"

namespace flbench::chapters::graphs {
namespace {

class Launches final : public Diffusion {
  KernelResult run(const KernelCall& call) override {
    clocked([&] { queue_steps(call, stream_of(call)); });
    return gpu::launched("a_launch_each");
  }

  Facts facts(const KernelCall& /*call*/) override {
    return {{"graph.baseline_launch_us", median_launch_us()}};
  }
};

const bool IS_ADDED = add_technique<Launches>({"diffusion", "cuda", "baseline"});

}  // namespace
}  // namespace flbench::chapters::graphs
