// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/call.h"

#include <algorithm>

namespace flbench::spec {

bool TensorShape::has_case_dtype() const {
  return std::ranges::count(dtype_names(), dtype) > 0;
}

std::string TensorShape::layout() const {
  bool is_contiguous = true;
  for (int64_t d = dim() - 1, expected = 1; d >= 0; expected *= size(d--))
    is_contiguous &= size(d) == 1 || stride(d) == expected;
  if (is_contiguous || numel() == 0) return is_aligned ? "contiguous" : "offset";
  if (std::ranges::count(strides, 0) > 0) return "expanded";
  if (stride(-1) == 1) return "padded";
  return std::ranges::count(strides, 1) > 0 ? "transposed" : "strided";
}

const RecordedCall::Value* RecordedCall::find(std::string_view name) const {
  for (const auto& [own, value] : arguments_) {
    if (own == name) return &value;
  }
  return nullptr;
}

const TensorShape* RecordedCall::tensor(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (const auto* found = get<TensorShape>(name)) return found;
  }
  return nullptr;
}

double RecordedCall::number(std::string_view name, double absent) const {
  const auto* found = get<double>(name);
  return found != nullptr ? *found : absent;
}

int64_t RecordedCall::integer(std::string_view name, int64_t absent) const {
  return std::llround(number(name, static_cast<double>(absent)));
}

std::string RecordedCall::text(std::string_view name, const std::string& absent) const {
  const auto* found = get<std::string>(name);
  return found != nullptr ? *found : absent;
}

std::optional<Params> case_of_first_tensor(const RecordedCall& call) {
  const auto* x = call.first<TensorShape>();
  if (x == nullptr || !x->has_case_dtype()) return std::nullopt;
  return Params{{"shape", shape_name(x->sizes)}, {"dtype", x->dtype}, {"layout", x->layout()}};
}

int64_t packed_sequences(const RecordedCall& call) {
  const TensorShape* offsets = call.tensor({"cu_seqlens"});
  return offsets == nullptr ? 0 : offsets->numel() - 1;
}

}  // namespace flbench::spec
