// SPDX-License-Identifier: Apache-2.0
// Numbers the tiles of queries, or of keys, of one batch entry and head. A slot is such a number.
// With variable lengths, sequence n begins at slot offsets[n] / size + n. That leaves room for all
// its tiles and perhaps one spare, so a binary search finds a slot's tile, and the host never reads
// the offsets.
#pragma once

#include "ops_spec/attention/paged_operands.h"

namespace flbench::attention {

struct Tile {
  Sequence sequence;
  int index;  ///< The sequence's index.
  int first;  ///< Its first query or key. A spare slot's is past the last.
};

struct TileSlots {
  FLBENCH_HOST_DEVICE int count(const Attention& p) const {
    return p.is_packed() ? p.rows(side) / size + p.sequences : tiles_in(p.rows(side), size);
  }

  FLBENCH_HOST_DEVICE int first_of(const Attention& p, int sequence) const {
    return p.is_packed() ? p.row_of(side, sequence) / size + sequence : 0;
  }

  FLBENCH_HOST_DEVICE Tile tile(const Attention& p, int batch, int slot) const {
    int index = batch;
    for (int end = p.is_packed() ? p.sequences : 0; end - index > 1;) {
      const int middle = (index + end) / 2;
      (first_of(p, middle) <= slot ? index : end) = middle;
    }
    return {p.sequence(index), index, clamped(slot - first_of(p, index), 0, slot) * size};
  }

  Side side;
  int size;
};

/// Why tiles cannot be counted in 32 bits, or null.
inline const char* index_overflow_reason(const Attention& p) {
  constexpr int SMALLEST_TILE = 16;
  const int64_t slots = (p.q.rows + p.k.rows) / SMALLEST_TILE + (p.is_packed() ? p.sequences : 1);
  const bool fits = slots * p.batches * p.q.heads < 1 << 30 && p.sequences / p.batches < 1 << 22;
  return fits ? nullptr : "it has 2^30 tiles or 2^22 packed sequences, or more";
}

inline const char* index_overflow_reason(const Paged& p) {
  return int64_t{p.batches} * p.q.heads * p.q.rows < 1 << 28 ? nullptr
                                                             : "it has 2^28 queries or more";
}

}  // namespace flbench::attention
