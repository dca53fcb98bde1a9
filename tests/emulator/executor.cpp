// SPDX-License-Identifier: Apache-2.0
#include "tests/emulator/executor.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tests/emulator/fiber.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace flbench::gpu {
/// What dynamic_memory() declares as `extern __shared__`.
alignas(16) thread_local unsigned char dynamic_shared[emulator::MAX_SHARED_BYTES];
}  // namespace flbench::gpu

namespace flbench::emulator {
namespace {

constexpr int POISON = 0xff;  // NaN, in every float type

struct Copy {
  void* target;
  const void* source;
  size_t bytes, group;
};

struct Thread {
  enum State { Ready, AtWarp, AtBarrier, Done };

  Fiber* fiber;
  dim3 index;
  int lane;
  State state = Ready;
  uint64_t mask = 0;    ///< Of the lanes that it waits for.
  uint32_t given = 0;   ///< To those it waits for.
  int source = -1;      ///< The lane to read; negative for a ballot.
  uint64_t answer = 0;  ///< From them.
  size_t groups = 0;
  std::vector<Copy> copies = {};
};

const std::function<void()>* current_kernel = nullptr;
Thread* current = nullptr;
const char* fault = nullptr;

void thread_body() {
  (*current_kernel)();
  current->state = Thread::Done;
}

uint64_t wait_as(Thread::State state) {
  Thread& self = *current;
  self.state = state;
  self.fiber->pause();
  return self.answer;
}

uint64_t meet_warp(uint64_t mask, uint32_t given, int source) {
  if ((mask >> current->lane & 1U) == 0)
    stop("a lane is not in the mask of its own shuffle or vote");
  current->mask = mask;
  current->given = given;
  current->source = source;
  return wait_as(Thread::AtWarp);
}

/// Frees the lanes that wait with `mask`, if all of them have come.
bool release_lanes(std::span<Thread> warp, uint64_t mask) {
  uint64_t present = 0;
  uint64_t votes = 0;
  for (const Thread& thread : warp) {
    if ((mask >> thread.lane & 1U) == 0 || thread.state == Thread::Done) continue;
    if (thread.state != Thread::AtWarp || thread.mask != mask) return false;
    present |= uint64_t{1} << thread.lane;
    votes |= uint64_t{thread.given != 0} << thread.lane;
  }
  for (Thread& thread : warp) {
    if ((present >> thread.lane & 1U) == 0) continue;
    thread.state = Thread::Ready;
    thread.answer = thread.source < 0                      ? votes
                    : (present >> thread.source & 1U) != 0 ? warp[thread.source].given
                                                           : UINT32_MAX;
  }
  return true;
}

size_t in_order(size_t position, size_t count) {
  return blockIdx.x % 2 == 0 ? position : count - 1 - position;
}

/// Until each lane has ended or reached a barrier.
void run_warp(std::span<Thread> warp) {
  for (bool has_released = true; has_released;) {
    for (size_t i = 0; i < warp.size() && fault == nullptr; ++i) {
      current = &warp[in_order(i, warp.size())];
      if (current->state != Thread::Ready) continue;
      threadIdx = current->index;
      current->fiber->resume();
    }
    has_released = false;
    for (const Thread& thread : warp) {
      if (thread.state == Thread::AtWarp) has_released |= release_lanes(warp, thread.mask);
    }
  }
  if (std::ranges::count(warp, Thread::AtWarp, &Thread::state) > 0) {
    set_fault("a shuffle or vote waits for a lane that never joins it");
  }
}

void run_block(std::span<Thread> threads, size_t lanes) {
  for (Thread& thread : threads) {
    thread.state = Thread::Ready;
    thread.copies.clear();
    thread.fiber->rewind();
  }
  const size_t warps = (threads.size() + lanes - 1) / lanes;
  for (bool is_live = true; is_live && fault == nullptr;) {
    for (size_t i = 0; i < warps; ++i) {
      const std::span<Thread> rest = threads.subspan(in_order(i, warps) * lanes);
      run_warp(rest.first(std::min(lanes, rest.size())));
    }
    const auto votes = std::ranges::count_if(threads, [](const Thread& thread) {
      return thread.state == Thread::AtBarrier && thread.given != 0;
    });
    is_live = false;
    for (Thread& thread : threads) {
      if (thread.state != Thread::AtBarrier) continue;
      thread.state = Thread::Ready;
      thread.answer = static_cast<uint64_t>(votes);
      is_live = true;
    }
  }
}

/// __shared__ is thread_local here and nothing else is, so this library's thread-local storage is
/// all of shared memory.
std::span<unsigned char> shared_memory() {
  gpu::dynamic_shared[0] = POISON;  // the first use allocates it
  std::span<unsigned char> found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* result) {
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          auto* first = static_cast<unsigned char*>(library->dlpi_tls_data);
          if (segment.p_type != PT_TLS || first == nullptr) continue;
          if (first > gpu::dynamic_shared || first + segment.p_memsz <= gpu::dynamic_shared)
            continue;
          *static_cast<std::span<unsigned char>*>(result) = {first, segment.p_memsz};
        }
        return 0;
      },
      &found);
  return found;
}

std::vector<Thread> threads_of(const Grid& grid) {
  static std::deque<Fiber> fibers;
  std::vector<Thread> threads;
  const dim3 size = grid.threads;
  for (unsigned i = 0; i < size.x * size.y * size.z; ++i) {
    if (i == fibers.size()) fibers.emplace_back(thread_body);
    threads.push_back({.fiber = &fibers[i],
                       .index = {i % size.x, i / size.x % size.y, i / size.x / size.y},
                       .lane = static_cast<int>(i % grid.lanes)});
  }
  return threads;
}

}  // namespace

void run(const Grid& grid, const std::function<void()>& kernel) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const uint64_t count = uint64_t{grid.threads.x} * grid.threads.y * grid.threads.z;
  if (grid.blocks == 0 || count == 0 || count > MAX_THREADS) {
    return set_fault("invalid configuration argument");
  }
  std::vector<Thread> threads = threads_of(grid);
  current_kernel = &kernel;
  gridDim = grid.blocks;
  blockDim = grid.threads;
  const std::span<unsigned char> shared = shared_memory();
  const std::span<unsigned char> spare = std::span(gpu::dynamic_shared).subspan(grid.shared_bytes);
  std::ranges::fill(spare, POISON);
  for (unsigned block = 0; block < grid.blocks && fault == nullptr; ++block) {
    std::fill(shared.data(), spare.data(), POISON);
    std::fill(spare.data() + spare.size(), shared.data() + shared.size(), POISON);
    blockIdx = {block, 0, 0};
    run_block(threads, grid.lanes);
  }
  if (std::ranges::count(spare, POISON) != std::ssize(spare)) {
    set_fault("a write past the dynamic shared memory that the launch asked for");
  }
}

void set_fault(const char* cause) {
  if (fault == nullptr) fault = cause;
}

const char* take_fault() {
  return std::exchange(fault, nullptr);
}

void stop(const char* cause) {
  set_fault(cause);
  current->state = Thread::Done;
  Fiber::leave();
}

int lane() {
  return current->lane;
}

int barrier(bool flag) {
  current->given = flag ? 1 : 0;
  return static_cast<int>(wait_as(Thread::AtBarrier));
}

uint32_t shuffle(uint64_t mask, uint32_t word, int source) {
  return meet_warp(mask, word, source);
}

uint64_t ballot(uint64_t mask, bool flag) {
  return meet_warp(mask, flag ? 1 : 0, -1);
}

void start_copy(void* target, const void* source, size_t bytes) {
  check_aligned(target, bytes);
  check_aligned(source, bytes);
  std::memset(target, POISON, bytes);
  current->copies.push_back({target, source, bytes, current->groups});
}

void commit_copies() {
  ++current->groups;
}

void wait_for_copies(size_t pending_groups) {
  std::vector<Copy>& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group + pending_groups < current->groups; ++copy) {
    std::memcpy(copy->target, copy->source, copy->bytes);
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace flbench::emulator
