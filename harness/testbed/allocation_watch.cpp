// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/allocation_watch.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace flbench::harness {
namespace {

struct Tally {
  std::atomic<bool> is_watching = false;
  std::mutex mutex;
  std::unordered_map<const void*, size_t> sizes;
  size_t held = 0;
  size_t peak = 0;
};

Tally& tally() {
  static auto& instance = *new Tally;
  return instance;
}

}  // namespace

AllocationWatch::AllocationWatch() {
  const std::lock_guard lock(tally().mutex);
  tally().sizes.clear();
  tally().held = tally().peak = 0;
  tally().is_watching = true;
}

AllocationWatch::~AllocationWatch() {
  tally().is_watching = false;
}

size_t AllocationWatch::peak_bytes() {
  const std::lock_guard lock(tally().mutex);
  return tally().peak;
}

bool AllocationWatch::allocated(const void* data, size_t bytes) {
  Tally& all = tally();
  if (!all.is_watching || bytes == 0) return false;
  const std::lock_guard lock(all.mutex);
  all.sizes[data] = bytes;
  all.held += bytes;
  all.peak = std::max(all.peak, all.held);
  return true;
}

void AllocationWatch::freed(const void* data) {
  Tally& all = tally();
  if (!all.is_watching) return;
  const std::lock_guard lock(all.mutex);
  if (const auto entry = all.sizes.extract(data)) all.held -= entry.mapped();
}

}  // namespace flbench::harness
