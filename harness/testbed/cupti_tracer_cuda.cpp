// SPDX-License-Identifier: Apache-2.0
// CUPTI gives each API call a correlation ID, which rises from call to call, and repeats it in the
// record of whatever that call launched. The IDs therefore tell a benchmark's work from the
// harness's, whichever stream it is on and whenever it runs.
#include <cuda_runtime_api.h>
#include <execinfo.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "harness/testbed/cupti_tracer.h"
#include "harness/testbed/kernel_census.h"
#include "metrics/kernel_origin.h"

namespace flbench::harness {
namespace {

constexpr std::array TRACED_KINDS = {cupti::CONCURRENT_KERNEL, cupti::MEMCPY, cupti::MEMSET};
constexpr size_t RECORD_BUFFER_BYTES = 256 << 10;
/// Enough to get through CUPTI, the driver and the runtime.
constexpr int LAUNCH_FRAMES = 32;

struct DeviceRecord {
  int kind;
  uint32_t correlation;
  uint64_t start;
  uint64_t end;
  std::string symbol;
};

/// The API calls that were made on a benchmark's behalf.
struct CallWindow {
  std::thread::id caller;
  Tracer::Detail detail = Tracer::Detail::Times;
  bool is_in_call = false;
  bool is_open = false;  ///< To other threads, until the trace is collected.
  /// The caller's first and last. A range also covers launches that make no callback.
  uint32_t first = UINT32_MAX;
  uint32_t last = 0;
  /// Each that made a callback, with its call stack if it launches a kernel whose origin is wanted.
  std::map<uint32_t, std::vector<void*>> seen;

  bool covers(uint32_t id) const { return (first <= id && id <= last) || seen.contains(id); }
};

/// CUPTI calls back from any thread. No CUDA or CUPTI function is called under the mutex.
struct TraceLog {
  std::mutex mutex;
  CallWindow window;
  std::vector<DeviceRecord> records;
};

TraceLog& trace_log() {
  static auto& log = *new TraceLog;  // CUPTI's thread may outlive static objects
  return log;
}

void note_api_call(const cupti::ApiCall& call) {
  if (call.site != cupti::API_ENTER) return;
  const std::lock_guard lock(trace_log().mutex);
  CallWindow& window = trace_log().window;
  const bool is_caller = std::this_thread::get_id() == window.caller;
  if (!(is_caller ? window.is_in_call : window.is_open)) return;
  if (is_caller) {
    window.first = std::min(window.first, call.correlation);
    window.last = std::max(window.last, call.correlation);
  }
  // A call of the runtime shares its ID with the calls of the driver that it makes.
  std::vector<void*>& stack = window.seen[call.correlation];
  if (window.detail != Tracer::Detail::Origins || !stack.empty() || call.function == nullptr)
    return;
  const std::string_view name = call.function;
  if (name.find("Launch") == name.npos || name.find("Graph") != name.npos) return;
  stack.resize(LAUNCH_FRAMES);
  stack.resize(backtrace(stack.data(), LAUNCH_FRAMES));
}

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(RECORD_BUFFER_BYTES));
  *bytes = *buffer != nullptr ? RECORD_BUFFER_BYTES : 0;
  *max_records = 0;  // as many as fit
}

void read_buffer(void* /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/,
                 size_t valid_bytes) {
  std::vector<DeviceRecord> found;
  const int* kind = nullptr;  // with which every record begins
  while (valid_bytes > 0 && cupti::call("cuptiActivityGetNextRecord", buffer, valid_bytes, &kind)) {
    if (*kind == cupti::CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const cupti::KernelRecord*>(kind);
      found.push_back({*kind, kernel.correlation, kernel.start, kernel.end,
                       kernel.name != nullptr ? kernel.name : "unnamed"});
    } else if (*kind == cupti::MEMCPY || *kind == cupti::MEMSET) {
      const auto& memory = *reinterpret_cast<const cupti::MemoryRecord*>(kind);
      found.push_back({*kind, memory.correlation, memory.start, memory.end,
                       *kind == cupti::MEMCPY ? "memcpy" : "memset"});
    }
  }
  std::free(buffer);
  const std::lock_guard lock(trace_log().mutex);
  std::ranges::move(found, std::back_inserter(trace_log().records));
}

/// Returns whether every record since the last flush has arrived.
bool flush_records() {
  const bool is_flushed = cudaDeviceSynchronize() == cudaSuccess &&
                          cupti::call("cuptiActivityFlushAll", cupti::FLUSH_FORCED);
  size_t dropped = 0;
  cupti::call("cuptiActivityGetNumDroppedRecords", nullptr, uint32_t{0}, &dropped);
  return is_flushed && dropped == 0;
}

/// An API call that does nothing but take a correlation ID.
void mark_correlation() {
  size_t unused = 0;
  cudaDeviceGetLimit(&unused, cudaLimitStackSize);
}

class CuptiTracer final : public Tracer {
 public:
  explicit CuptiTracer(const DriverHooks& hooks) : hooks_(hooks) {}

  bool start() {
    return cupti::call("cuptiActivityRegisterCallbacks", &lend_buffer, &read_buffer) &&
           std::ranges::all_of(TRACED_KINDS,
                               [](int kind) { return cupti::call("cuptiActivityEnable", kind); }) &&
           hooks_.observe(note_api_call);
  }

  ~CuptiTracer() override {
    hooks_.observe(nullptr);
    cudaDeviceSynchronize();
    for (const int kind : TRACED_KINDS) cupti::call("cuptiActivityDisable", kind);
    cupti::call("cuptiActivityFlushAll", cupti::FLUSH_FORCED);
    take_log();
  }

  void begin_call(Detail detail) override {
    {
      const std::lock_guard lock(trace_log().mutex);
      trace_log().window = {std::this_thread::get_id(), detail, true, true};
    }
    mark_correlation();
  }

  void end_call() override {
    mark_correlation();
    const std::lock_guard lock(trace_log().mutex);
    trace_log().window.is_in_call = false;
  }

  Trace collect() override {
    Trace trace{.is_complete = flush_records()};
    auto [window, records] = take_log();
    for (const DeviceRecord& record : records) {
      if (!window.covers(record.correlation)) {
        if (record.correlation < window.first)
          trace.earlier_work_end_ns = std::max(trace.earlier_work_end_ns, record.end);
      } else if (record.start == 0 || record.end < record.start) {
        trace.is_complete = false;
      } else {
        trace.activities.push_back(activity_of(record, window));
      }
    }
    return trace;
  }

 private:
  static std::pair<CallWindow, std::vector<DeviceRecord>> take_log() {
    const std::lock_guard lock(trace_log().mutex);
    return {std::exchange(trace_log().window, {}), std::exchange(trace_log().records, {})};
  }

  metrics::Activity activity_of(const DeviceRecord& record, const CallWindow& window) {
    if (window.detail == Detail::Times) return {"", record.start, record.end};
    const auto launch = window.seen.find(record.correlation);
    const auto stack =
        launch != window.seen.end() ? std::span(launch->second) : std::span<void* const>();
    return {metrics::demangled(record.symbol), record.start, record.end,
            record.kind == cupti::CONCURRENT_KERNEL && census_.is_own(record.symbol, stack)};
  }

  const DriverHooks& hooks_;
  KernelCensus census_;
};

}  // namespace

bool has_cupti() {
#if FLBENCH_NVIDIA_TOOLKIT
  static const bool is_usable = [] {
    uint32_t version = 0;
    return cupti::call("cuptiGetVersion", &version) && version < cupti::UNKNOWN_VERSION;
  }();
  return is_usable;
#else
  return false;
#endif
}

std::unique_ptr<Tracer> make_cupti_tracer(const DriverHooks& hooks) {
  if (!hooks.is_listening() || !has_cupti()) return nullptr;
  auto tracer = std::make_unique<CuptiTracer>(hooks);
  return tracer->start() ? std::move(tracer) : nullptr;
}

}  // namespace flbench::harness
