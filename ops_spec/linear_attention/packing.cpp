// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/packing.h"

#include <ATen/ops/tensor.h>

#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_linear_attention {

Operand packing_operand(const at::Tensor& offsets, int64_t tokens, const Tensors& results) {
  if (!offsets.defined()) return {};
  if (offsets.is_cpu()) {
    const int64_t end = read_cu_seqlens(offsets, tokens).back();
    for (const at::Tensor& rows : results) {
      if (rows.defined()) rows.slice(1, rows.size(1) / tokens * end).zero_();
    }
  }
  return as_vector(converted(offsets, at::kLong));
}

c10::IValue uneven_offsets(int64_t sequences, const at::Tensor& rows) {
  if (sequences == 0) return {};
  if (sequences < 0 || sequences > 1 << 22 || rows.size(0) != 1)
    throw std::invalid_argument("cannot pack that; give a batch of 1, and up to 2^22 sequences");
  const auto tokens = static_cast<double>(rows.size(1) - (sequences > 3 && rows.size(1) > 0));
  std::vector<int64_t> offsets;
  for (int64_t i = 0; i <= sequences; ++i) {
    const double share = static_cast<double>(i) / static_cast<double>(sequences);
    offsets.push_back(i == 1 && sequences > 2 ? 0
                                              : std::llround(tokens * share * std::sqrt(share)));
  }
  return at::tensor(offsets, at::kLong).to(rows.device());
}

void restore_order(c10::IValue& offsets) {
  if (offsets.isTensor()) offsets = std::get<0>(offsets.toTensor().sort());
}

}  // namespace flbench::spec::of_linear_attention
