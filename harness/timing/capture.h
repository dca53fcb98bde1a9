// SPDX-License-Identifier: Apache-2.0
// What the graph timer asks of a benchmark: that a call can be captured, and all of it.
#pragma once

#include "harness/benchmark.h"
#include "harness/testbed/testbed.h"

namespace flbench::harness {

/// The reason for which a variant is skipped.
std::string uncapturable(const std::string& cause);

/// Makes a graph of run(), after prepare(), that is ready to replay. With a tracer, it also makes
/// sure that no part of the call runs during the capture. Throws Untimeable.
void capture_call(Benchmark& benchmark, GraphRecorder& graphs, Tracer* tracer = nullptr);

/// Warms a benchmark up on the capture stream, and then captures a call. Throws Untimeable.
void rehearse_capture(Testbed& testbed, Benchmark& benchmark, const Inputs& inputs,
                      GraphRecorder& graphs, Tracer* tracer);

}  // namespace flbench::harness
