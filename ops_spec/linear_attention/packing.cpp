// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/packing.h"

#include <ATen/ops/tensor.h>

#include "ops_spec/common/decomposition.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_linear_attention {

void check_packing(std::string_view op, const at::Tensor& offsets, const at::Tensor& rows) {
  if (!offsets.defined()) return;
  TORCH_CHECK_VALUE(rows.sym_size(0) == 1, op, ": the batch is ", rows.sym_size(0),
                    "; with cu_seqlens, lay the sequences end to end in a batch of 1");
  const bool is_index = offsets.scalar_type() == at::kInt || offsets.scalar_type() == at::kLong;
  TORCH_CHECK_VALUE(is_index && offsets.dim() == 1 && offsets.sym_size(0) > 1 &&
                        offsets.device() == rows.device(),
                    op, ": cu_seqlens is ", offsets.scalar_type(), " ", offsets.sym_sizes(), " on ",
                    offsets.device(),
                    "; give an int32 or int64 for each sequence and one more, on ", rows.device());
}

std::vector<int64_t> read_offsets(const at::Tensor& offsets, int64_t tokens) {
  std::vector<int64_t> all = read_indices(offsets);
  TORCH_CHECK_VALUE(
      all[0] == 0 && all.back() <= tokens && std::ranges::is_sorted(all),
      "cu_seqlens is out of order or range; give a list that rises from 0 to at most ", tokens);
  return all;
}

Operand packing_operand(const at::Tensor& offsets, int64_t tokens, const Tensors& results) {
  if (!offsets.defined()) return {};
  if (offsets.is_cpu()) {
    const int64_t end = read_offsets(offsets, tokens).back();
    for (const at::Tensor& rows : results) {
      if (rows.defined()) rows.slice(1, rows.size(1) / tokens * end).zero_();
    }
  }
  return as_vector(converted(offsets, at::kLong));
}

Operand aligned_operand(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const bool suits =
      tensor.is_contiguous() && reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  return as_is(suits ? tensor : tensor.clone(at::MemoryFormat::Contiguous));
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
