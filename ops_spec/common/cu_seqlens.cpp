// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/cu_seqlens.h"

#include "ops_spec/common/decomposition.h"

namespace flbench::spec {

void check_cu_seqlens(std::string_view op, const at::Tensor& offsets, const at::Tensor& rows) {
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

std::vector<int64_t> read_cu_seqlens(const at::Tensor& offsets, int64_t tokens) {
  std::vector<int64_t> all = read_indices(offsets);
  TORCH_CHECK_VALUE(
      all[0] == 0 && all.back() <= tokens && std::ranges::is_sorted(all),
      "cu_seqlens is out of order or range; give a list that rises from 0 to at most ", tokens);
  return all;
}

}  // namespace flbench::spec
