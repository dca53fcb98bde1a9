// SPDX-License-Identifier: Apache-2.0
// Upload, compute and download on one stream. The two copy engines and the SMs take turns, so two
// of the three are always idle.
#include "chapters/ch11_streams/round_trip.cuh"

namespace flbench::chapters::streams {
namespace {

class Serial final : public RoundTrip {
  KernelResult run(const KernelCall& call) override {
    const Part all{0, call.inputs[0].numel(), stream_of(call)};
    upload(call, all);
    compute(all);
    download(call, all);
    check(cudaStreamSynchronize(all.stream));  // the host is to read the result
    return gpu::launched("one_stream");
  }

  Facts facts(const KernelCall& call) override {
    const Part all{0, call.inputs[0].numel(), stream_of(call)};
    return {{"stream.num_streams", 1},
            {"stream.upload_ms", stream_ms(all.stream, [&] { upload(call, all); })},
            {"stream.compute_ms", stream_ms(all.stream, [&] { compute(all); })},
            {"stream.download_ms", stream_ms(all.stream, [&] { download(call, all); })}};
  }
};

const bool IS_ADDED = add_technique<Serial>({"round_trip", "cuda", "baseline"});

}  // namespace
}  // namespace flbench::chapters::streams
