// SPDX-License-Identifier: Apache-2.0
#include "harness/python/function_fixture.h"

#include <fmt/format.h>

#include "harness/check/output_check.h"

namespace flbench::harness::python {
namespace {

/// In new memory, with the same strides and alignment.
at::Tensor twin_of(const at::Tensor& tensor) {
  constexpr int64_t ALIGNMENT = 512;
  const int64_t offset = tensor.storage_offset() % ALIGNMENT;
  int64_t span = tensor.numel() > 0 ? 1 : 0;
  for (int64_t d = 0; d < tensor.dim() && span > 0; ++d) {
    span += (tensor.size(d) - 1) * tensor.stride(d);
  }
  const at::Tensor memory = tensor.new_empty(offset + span);
  memory.slice(0, offset).copy_(tensor.as_strided({span}, {1}));
  return memory.as_strided(tensor.sizes(), tensor.strides(), offset);
}

}  // namespace

void FunctionFixture::generate(uint32_t seed) {
  if (!remote_) given_ = remote_.emplace(description_).ask(Step::Arguments);
  std::vector<InputTensor> next;  // made while the last are alive, so that addresses differ
  for (size_t i = 0; i < given_.size(); ++i) {
    const at::Tensor tensor = twin_of(given_[i]);
    // Other values of the same signs and within the same bounds.
    if (seed != description_.at("seed") && is("varied", i)) {
      const at::Tensor values = without_repeats(tensor);
      values.copy_(values.to(at::kDouble).mul_(0.55 + seed % 100 * 0.004));
    }
    next.emplace_back(tensor);
  }
  tensors_ = std::move(next);
}

void FunctionFixture::refill(Inputs inputs) {
  inputs = inputs.among_few();
  if (tensors_.empty() || inputs.seed != inputs_.seed) generate(inputs.seed);
  inputs_ = inputs;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    tensors_[i].refill(is("varied", i) ? inputs : Inputs());
  }
}

spec::Stack FunctionFixture::arguments() const {
  spec::Stack values;
  for (const InputTensor& tensor : tensors_) values.emplace_back(tensor.live());
  return values;
}

const std::vector<FunctionFixture::Truth>& FunctionFixture::truths() {
  for (const auto& [inputs, known] : known_) {
    if (inputs == inputs_) return known;
  }
  std::erase_if(known_, [&](const auto& entry) {
    return entry.first.seed != description_.at("seed") || entry.first.edit != 0;
  });
  spec::Stack trusted;
  for (const InputTensor& tensor : tensors_) trusted.emplace_back(tensor.trusted());
  const spec::Tensors parts = remote_->ask(Step::Reference, std::move(trusted));
  std::vector<Truth> all;
  for (size_t i = 0; i + 2 < parts.size(); i += 3) {
    all.push_back({{parts[i], parts[i + 1]}, parts[i + 2].scalar_type()});
  }
  return known_.emplace_back(inputs_, std::move(all)).second;
}

/// A reference that widens its arguments says nothing against a result in the first one's type.
bool FunctionFixture::may_stand_for(at::ScalarType found, at::ScalarType expected) const {
  const auto first = std::ranges::find_if(given_, &at::Tensor::is_floating_point);
  return first != given_.end() && found == first->scalar_type() && at::isFloatingType(expected) &&
         at::elementSize(found) < at::elementSize(expected);
}

std::string FunctionFixture::misconduct(const spec::Tensors& outputs, Extent extent) {
  if (outputs.size() != truths().size()) {
    return fmt::format("it gave {} outputs, not {}", outputs.size(), truths().size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [reference, dtype] = truths()[i];
    const bool keeps_own = outputs[i].defined() && may_stand_for(outputs[i].scalar_type(), dtype);
    const at::Tensor model = reference.value.new_empty(
        reference.value.sizes(),
        at::device(at::kMeta).dtype(keeps_own ? outputs[i].scalar_type() : dtype));
    if (std::string cause = mismatch(outputs[i], model); !cause.empty()) return cause;
    if (outputs[i].device() != reference.value.device()) return "its output is on another device";
  }
  for (size_t i = 0; i < tensors_.size() && extent == Extent::Everything; ++i) {
    if (is("mutated", i) || tensors_[i].is_intact()) continue;
    return fmt::format("it changes {}; if it is meant to, name it in `mutates`",
                       as_text(description_.at("names")[i]));
  }
  return "";
}

Validation FunctionFixture::validate(const spec::Tensors& outputs, Extent extent) {
  if (std::string cause = misconduct(outputs, extent); !cause.empty()) return {std::move(cause)};
  std::vector<Validation> parts;
  parts.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    parts.push_back(check_output(outputs[i], truths()[i].reference, extent));
  }
  return combine(std::move(parts));
}

}  // namespace flbench::harness::python
