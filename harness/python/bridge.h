// SPDX-License-Identifier: Apache-2.0
// How the harness calls Python without CPython's interface. One C callback takes a step, and
// returns a status in place of an exception. Tensors cross in a mailbox, which Python reaches as
// torch.ops.flbench_harness.take and give. python/flbench/_harness/bridge.py is the other end.
#pragma once

#include "ops_spec/common/primitive.h"
#include "reports/run/run.h"

namespace flbench::harness::python {

enum class Step : int32_t {
  Open,  ///< Takes a description, and makes the object that goes by the handle.
  Close,
  Bind,       ///< Takes a call's arguments, and does whatever is not to be timed.
  Run,        ///< The timed call. Nothing crosses.
  Collect,    ///< Gives its results.
  Arguments,  ///< Takes a seed and a distribution, and gives a problem's tensors.
  Reference,  ///< Gives what the outputs should be.
  Message,    ///< Takes JSON, and gives the bytes of the JSON that answers it.
};

struct Reply {
  enum Status : int32_t { Cancelled, Done, Declined, Refused, Failed };
  Status status = Cancelled;  ///< It stays so if Ctrl-C keeps the callback from starting.
  std::array<char, 1020> text{};
};

using Callback = void (*)(Step step, int64_t handle, Reply* reply);
void connect(Callback callback);

/// What Python has given since the last time.
spec::Tensors take_given();

/// An object on Python's side. Its methods throw routing::Declined, std::invalid_argument for a
/// refusal, std::runtime_error, or Cancelled.
class Remote {
 public:
  explicit Remote(const Json& description);
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote();

  spec::Tensors ask(Step step, spec::Stack values = {}) const;
  void run() const;
  Json tell(const Json& message) const;

 private:
  int64_t handle_;
};

}  // namespace flbench::harness::python
