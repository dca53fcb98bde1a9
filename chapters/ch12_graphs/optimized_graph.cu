// SPDX-License-Identifier: Apache-2.0
// The same launches are captured once in a CUDA graph, and replayed by one call. A graph holds
// addresses, so it is captured again, outside the timing, whenever the input moves.
#include "chapters/ch12_graphs/diffusion.cuh"

namespace flbench::chapters::graphs {
namespace {

class Graph final : public Diffusion {
  void prepare(const KernelCall& call) override {
    Diffusion::prepare(call);
    if (captured_input_ == call.inputs[0].data) return;
    const Stream recorder = make_stream();  // the default stream cannot be captured
    check(cudaStreamBeginCapture(recorder.get(), cudaStreamCaptureModeThreadLocal));
    queue_steps(call, recorder.get());
    cudaGraph_t recorded = nullptr;
    check(cudaStreamEndCapture(recorder.get(), &recorded));
    const Owned<CUgraph_st, cudaGraphDestroy> graph(recorded);
    check(cudaGraphGetNodes(recorded, nullptr, &nodes_));
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, recorded));
    executable_.reset(executable);
    captured_input_ = call.inputs[0].data;
  }

  KernelResult run(const KernelCall& call) override {
    clocked([&] { check(cudaGraphLaunch(executable_.get(), stream_of(call))); });
    return ran("one_graph");
  }

  Facts facts(const KernelCall& /*call*/) override {
    return {{"graph.num_nodes", nodes_}, {"graph.graph_launch_us", median_launch_us()}};
  }

  Owned<CUgraphExec_st, cudaGraphExecDestroy> executable_;
  const void* captured_input_ = nullptr;
  size_t nodes_ = 0;
};

const bool IS_ADDED = add_technique<Graph>({"diffusion", "cuda", "optimized"});

}  // namespace
}  // namespace flbench::chapters::graphs
