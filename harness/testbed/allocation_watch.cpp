// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/allocation_watch.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace flbench::harness {
namespace {

/// Every call takes a few small blocks for its shapes, tensor headers and Python objects. Raw
/// blocks count once they add up to this.
constexpr size_t LEAST_RAW_BYTES = 64 << 10;

class Blocks {
 public:
  size_t held() const { return held_; }

  void add(const void* data, size_t bytes) {
    remove(data);
    sizes_[data] = bytes;
    held_ += bytes;
  }

  void remove(const void* data) {
    if (const auto entry = sizes_.extract(data)) held_ -= entry.mapped();
  }

 private:
  std::unordered_map<const void*, size_t> sizes_;
  size_t held_ = 0;
};

/// Whether the guard band that starts here still holds only poison.
bool is_untouched(const char* band, const AllocationWatch::Guarded& guarded) {
  static const auto poison = [] {
    std::array<uint16_t, GUARD_BYTES / sizeof(POISON) + 1> all{};
    all.fill(POISON);
    return all;
  }();
  const std::string_view expected(
      reinterpret_cast<const char*>(poison.data()) + reinterpret_cast<uintptr_t>(band) % 2,
      GUARD_BYTES);
  std::array<char, GUARD_BYTES> found{};
  std::ranges::copy(expected, found.begin());
  guarded.read(found.data(), band, found.size());
  return std::ranges::equal(found, expected);
}

struct Tally {
  Blocks tensors;
  Blocks raw;
  AllocationWatch::Peak peak;
  std::unordered_map<const void*, AllocationWatch::Guarded> guarded;
  std::string overrun;

  void check_bands(const void* data, const AllocationWatch::Guarded& block) {
    const char* first = static_cast<const char*>(data);
    const char* place = !is_untouched(first + block.bytes, block) ? "past the end"
                        : block.has_band_before && !is_untouched(first - GUARD_BYTES, block)
                            ? "before the start"
                            : nullptr;
    if (place == nullptr || !overrun.empty()) return;
    overrun = fmt::format("it writes {} of an output or temporary of {} bytes", place, block.bytes);
  }

  /// A peak is reached just before a free, or at the end. By then, the raw blocks of PyTorch's
  /// allocator have been claimed.
  void note_peak() {
    peak.of_tensors = std::max(peak.of_tensors, tensors.held());
    const size_t counted = raw.held() < LEAST_RAW_BYTES ? 0 : raw.held();
    peak.total = std::max(peak.total, tensors.held() + counted);
  }
};

std::atomic<bool> is_watching = false;
std::atomic<bool> is_guarding = false;  ///< Until the watch is destroyed.
thread_local bool is_updating = false;
std::mutex tally_mutex;
Tally& tally = *new Tally;  // memory is still being freed after static objects are destroyed

/// Returns whether a watch is on. The tally's own calls of malloc come back here, and are ignored.
template <class Change>
bool update_tally(Change change, const std::atomic<bool>& is_wanted = is_watching) {
  if (!is_wanted || is_updating) return false;
  is_updating = true;
  {
    const std::lock_guard lock(tally_mutex);
    if (is_wanted) change();
  }
  is_updating = false;
  return true;
}

}  // namespace

AllocationWatch::AllocationWatch() {
  // A forked child may inherit the mutex locked.
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { is_watching = is_guarding = false; });
  const std::lock_guard lock(tally_mutex);
  tally = {};
  is_watching = is_guarding = true;
}

AllocationWatch::~AllocationWatch() {
  const std::lock_guard lock(tally_mutex);
  is_watching = is_guarding = false;
}

void AllocationWatch::stop() {
  const std::lock_guard lock(tally_mutex);
  is_watching = false;
  tally.note_peak();
}

std::string AllocationWatch::overrun() {
  const std::lock_guard lock(tally_mutex);
  for (const auto& [data, block] : tally.guarded) tally.check_bands(data, block);
  return tally.overrun;
}

bool AllocationWatch::is_on() {
  return is_watching;
}

void AllocationWatch::guard(const void* data, Guarded guarded) {
  update_tally([&] { tally.guarded[data] = std::move(guarded); });
}

AllocationWatch::Peak AllocationWatch::peak() {
  return tally.peak;
}

bool AllocationWatch::allocated(const void* data, size_t bytes) {
  return bytes > 0 && update_tally([&] { tally.tensors.add(data, bytes); });
}

void AllocationWatch::freed(const void* data) {
  update_tally([&] {
    tally.note_peak();
    tally.tensors.remove(data);
  });
  const auto check = [&] {
    if (const auto entry = tally.guarded.extract(data)) tally.check_bands(data, entry.mapped());
  };
  update_tally(check, is_guarding);
}

void AllocationWatch::raw_allocated(const void* data, size_t bytes) {
  if (data != nullptr) update_tally([&] { tally.raw.add(data, bytes); });
}

void AllocationWatch::raw_freed(const void* data) {
  update_tally([&] {
    tally.note_peak();
    tally.raw.remove(data);
  });
}

void AllocationWatch::raw_claimed(const void* data) {
  update_tally([&] { tally.raw.remove(data); });
}

}  // namespace flbench::harness
