// SPDX-License-Identifier: Apache-2.0
// Captures calls into CUDA graphs, one at a time, and replays them.
#pragma once

#include <c10/core/Stream.h>

#include <functional>
#include <memory>
#include <stdexcept>

namespace flbench::harness {

/// The timer has no way to time this call, which is no fault of the call's.
class Untimeable : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

class GraphRecorder {
 public:
  virtual ~GraphRecorder() = default;

  /// It must be the current stream in the functions below. Autograd runs a backward on the
  /// stream of its forward, so it must be in the benchmark's prepare() too.
  virtual c10::Stream stream() const = 0;
  /// Replaces the graph. Throws Untimeable if the capture fails or is empty, and passes on what
  /// `call` throws. Either way the capture is over, and PyTorch's allocators are as they were.
  virtual void capture(const std::function<void()>& call) = 0;
  /// Instantiates and uploads the graph, so that its one replay does neither. Throws Untimeable.
  virtual void load() = 0;
  virtual void replay() = 0;
};

/// Only a build with a GPU platform has it. Null unless that is NVIDIA's.
std::unique_ptr<GraphRecorder> make_cuda_graph_recorder(c10::Device gpu);

}  // namespace flbench::harness
