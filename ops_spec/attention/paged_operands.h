// SPDX-License-Identifier: Apache-2.0
// One query for each sequence and head, against a cache of pages, as its kernels see it.
//
// Inputs: q [batch, heads, 1, width], k [pages, key heads, page size, width], v [pages, key heads,
// page size, value width], table [batch, most pages] and lengths [batch]. The last two are
// contiguous int32; the others have any strides. Output: contiguous [batch, heads, 1, value width].
// Scalars: scale, and left, the number of keys before the last that a query sees.
//
// Key j of sequence b is row j % page size of page table[b][j / page size]. Nothing else in the
// cache or the table may affect the result. A sequence of no keys gets zeros.
//
// A call with several queries, a softcap or sinks goes only to kernels that are registered as
// "NAME:extended". Its last scalar is the softcap, and its last input is the sinks: see Logits. q
// and the output are then [batch, heads, queries, width], and the output is stored with queries
// outside heads. The queries belong to the sequence's last keys, and none sees a key after its own.
#pragma once

#include "ops_spec/attention/kernel_operands.h"

namespace flbench::attention {

struct Paged {
  explicit Paged(const KernelCall& call)
      : q(call.inputs[0]),
        k(call.inputs[1]),
        v(call.inputs[2]),
        out(call.outputs[0]),
        dtype(call.inputs[0].dtype),
        table(call.inputs[3].as<int32_t>()),
        lengths(call.inputs[4].as<int32_t>()),
        batches(static_cast<int>(call.inputs[0].sizes[0])),
        pages(static_cast<int>(call.inputs[1].sizes[0])),
        most_pages(static_cast<int>(call.inputs[3].sizes[1])),
        group(q.heads / k.heads),
        scale(static_cast<float>(call.scalars[0].real)),
        left(static_cast<int>(call.scalars[1].integer)),
        logits(call.scalar_count > 2 ? Logits(call) : Logits()) {}

  FLBENCH_HOST_DEVICE int most_keys() const { return most_pages * k.rows; }

  // Whatever the lengths and the table hold, these stay within the tensors.
  FLBENCH_HOST_DEVICE int length(int batch) const {
    return clamped(lengths[batch], 0, most_keys());
  }
  FLBENCH_HOST_DEVICE int key_end(int batch, int query = 0) const {
    return clamped(length(batch) - (q.rows - 1 - query), 0, most_keys());
  }
  FLBENCH_HOST_DEVICE int first_key(int batch, int query = 0) const {
    return clamped(key_end(batch, query) - 1 - left, 0, most_keys());
  }

  FLBENCH_HOST_DEVICE int page_of(int batch, int key) const {
    return clamped(table[int64_t{batch} * most_pages + key / k.rows], 0, pages - 1);
  }

  /// Of a key's row in k or v.
  FLBENCH_HOST_DEVICE int64_t offset(const Rows& cache, int batch, int key_head, int key) const {
    return cache.offset(page_of(batch, key), key_head, key % k.rows);
  }

  Rows q, k, v, out;
  DType dtype;
  const int32_t *table, *lengths;
  int batches, pages, most_pages;
  int group;  ///< Query heads to a key head.
  float scale;
  int left;
  Logits logits;
};

}  // namespace flbench::attention
