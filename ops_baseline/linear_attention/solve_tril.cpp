// SPDX-License-Identifier: Apache-2.0
// Forward substitution, one column of one inverse at a time.
#include "ops_baseline/common/baseline.h"
#include "ops_spec/linear_attention/kernel_operands.h"

#ifdef FLBENCH_FOR_GPU
#include "ops_spec/linear_attention/packing_check.cuh"
#endif

namespace flbench::baseline {
namespace {

using namespace linear_attention;

template <class T, class Result>
KernelResult substitute(const KernelCall& call, const Packing& packing) {
  const T* a = call.inputs[0].as<T>();
  auto* inverse = call.outputs[0].as<Result>();
  const auto size = static_cast<int>(call.inputs[0].sizes[3]);
  const int64_t pitch = call.inputs[0].sizes[2] * size;
  return each_element(call, packing.slots(size) * pitch, [=] FLBENCH_ON_DEVICE(int64_t index) {
    const Span rows = packing.chunk_in(index / pitch, size);
    const int64_t own = index % size;
    float column[64];
    for (int i = 0; i < rows.count; ++i) {
      const int64_t first = (rows.first + i) * pitch + index % pitch - own;
      column[i] = i == own ? 1 : 0;
      for (int64_t j = own; j < i; ++j) column[i] -= float(a[first + j]) * column[j];
      inverse[first + own] = Result(column[i]);
    }
  });
}

template <class T>
struct SolveTril {
  static KernelResult run(const KernelCall& call) {
    const Packing packing = packing_of(call.inputs[0], call.inputs[1]);
    const KernelResult result = dispatch_float(call.outputs[0].dtype, [&](auto tag) {
      return substitute<T, typename decltype(tag)::Type>(call, packing);
    });
#ifdef __CUDACC__
    return closed(call, packing, 1, result);
#else
    return result;
#endif
  }
};

FLBENCH_BASELINE("solve_tril", SolveTril, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
