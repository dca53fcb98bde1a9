// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/capture.h"

#include <c10/core/StreamGuard.h>
#include <fmt/format.h>

#include "harness/variant.h"

namespace flbench::harness {
namespace {

/// Libraries allocate a workspace for each stream at first use, which must not be in a capture.
constexpr int CALLS_BEFORE_CAPTURE = 3;

void require_nothing_ran(Tracer& tracer) {
  tracer.end_call();
  const size_t escaped = tracer.collect().activities.size();
  if (escaped == 0) return;
  throw Untimeable(fmt::format(
      "{} of its launches went to a stream that does not wait for the current one", escaped));
}

}  // namespace

std::string uncapturable(const std::string& cause) {
  return fmt::format(
      "it cannot be captured in a CUDA graph: {}; a captured call must keep to the current stream "
      "and not synchronize, so use another timer",
      cause);
}

void capture_call(Benchmark& benchmark, GraphRecorder& graphs, Tracer* tracer) {
  try {
    if (tracer != nullptr) tracer->begin_call(Tracer::Detail::Times);
    graphs.capture([&] { benchmark.run(); });
    if (tracer != nullptr) require_nothing_ran(*tracer);
    graphs.load();
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& error) {
    throw Untimeable(uncapturable(cause_of(error)));
  }
}

void rehearse_capture(Testbed& testbed, Benchmark& benchmark, const Inputs& inputs,
                      GraphRecorder& graphs, Tracer* tracer) {
  testbed.synchronize();
  const c10::StreamGuard on_capture_stream(graphs.stream());
  for (int i = 0; i < CALLS_BEFORE_CAPTURE; ++i) {
    benchmark.prepare(inputs);
    benchmark.run();
    testbed.synchronize();
  }
  benchmark.prepare(inputs);
  testbed.synchronize();
  capture_call(benchmark, graphs, tracer);
}

}  // namespace flbench::harness
