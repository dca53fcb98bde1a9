// SPDX-License-Identifier: Apache-2.0
// The data is cut into chunks, which go round-robin to a few streams. One chunk is uploaded while
// another is computed and a third is downloaded, so the slowest of the three sets the pace.
#include "chapters/ch11_streams/round_trip.cuh"

namespace flbench::chapters::streams {
namespace {

constexpr int STREAMS = 4;
/// More shorten the start and the end, in which nothing overlaps, and each costs three launches.
constexpr int CHUNKS = 16;

class Overlapped final : public RoundTrip {
  KernelResult run(const KernelCall& call) override {
    // What the caller has queued comes first.
    check(cudaEventRecord(fork_.get(), stream_of(call)));
    for (const Stream& stream : streams_) check(cudaStreamWaitEvent(stream.get(), fork_.get()));

    const int64_t count = call.inputs[0].numel(), chunk = ceil_div(count, CHUNKS);
    for (int64_t first = 0; first < count; first += chunk) {
      const Part part{first, std::min(chunk, count - first),
                      streams_[first / chunk % STREAMS].get()};
      upload(call, part);
      compute(part);
      download(call, part);
    }
    for (const Stream& stream : streams_) check(cudaStreamSynchronize(stream.get()));
    return gpu::launched("chunks_on_streams");
  }

  Facts facts(const KernelCall& /*call*/) override { return {{"stream.num_streams", STREAMS}}; }

  std::array<Stream, STREAMS> streams_{make_stream(), make_stream(), make_stream(), make_stream()};
  Event fork_ = make_event();
};

const bool IS_ADDED = add_technique<Overlapped>({"round_trip", "cuda", "optimized"});

}  // namespace
}  // namespace flbench::chapters::streams
