// SPDX-License-Identifier: Apache-2.0
// Runs a GPU kernel's threads on the CPU, a block at a time, each thread on a stack of its own.
//
// It is stricter than a card, so that a kernel which is right by luck fails here. Each warp runs as
// far ahead of the next as its barriers allow, and odd blocks run in reverse. Shared memory starts
// as NaN, and an asynchronous copy leaves NaN until it is waited for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct dim3 {
  // NOLINTNEXTLINE(google-explicit-constructor): CUDA's converts too
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace flbench::emulator {

constexpr unsigned MAX_THREADS = 1024;
constexpr size_t MAX_SHARED_BYTES = size_t{163} << 10;

struct Grid {
  int lanes;
  unsigned blocks;
  dim3 threads;
  size_t shared_bytes;  ///< Dynamic ones.
};

/// Calls `kernel` once for each thread, up to the first fault.
void run(const Grid& grid, const std::function<void()>& kernel);

void set_fault(const char* cause);
/// The first fault since the last call, or null.
const char* take_fault();

// What follows is for a running thread.

/// Records a fault and ends the grid.
[[noreturn]] void stop(const char* cause);

inline void check_aligned(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) stop("misaligned address");
}

int lane();

/// Waits for the block's live threads. Returns how many of them gave true.
int barrier(bool flag);

/// Waits for the live lanes in `mask`. Returns the word that lane `source` gave, or all ones if it
/// is not among them.
uint32_t shuffle(uint64_t mask, uint32_t word, int source);

/// The same wait. Returns a bit for each lane that gave true.
uint64_t ballot(uint64_t mask, bool flag);

void start_copy(void* target, const void* source, size_t bytes);
void commit_copies();
void wait_for_copies(size_t pending_groups);

}  // namespace flbench::emulator
