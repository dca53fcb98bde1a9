// SPDX-License-Identifier: Apache-2.0
#include "harness/check/fixture.h"

#include <ATen/TensorOperators.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "harness/check/bits.h"

namespace flbench::harness {
namespace {

at::Tensor with_mantissa_bits(const at::Tensor& tensor, int bits) {
  if (bits == 0 || tensor.scalar_type() != at::kFloat) return tensor;
  const int dropped = std::numeric_limits<float>::digits - 1 - bits;
  const at::Tensor values = without_repeats(tensor);
  const at::Tensor coarse = values.new_empty_strided(values.sizes(), values.strides());
  coarse.view(at::kInt).copy_(values.view(at::kInt).bitwise_and(-(1 << dropped)));
  return coarse.expand_as(tensor);
}

}  // namespace

void Fixture::draw(const Inputs& inputs) {
  drawn_.reset();
  for (auto& [place, tensor] : arguments_.tensors) tensor.drop_values();
  const spec::Stack values = problem_->draw(inputs.seed, inputs.distribution);
  others_ = with_tensors(values, [&](Place place, const at::Tensor& drawn) {
    const at::Tensor tensor = with_mantissa_bits(drawn, inputs.mantissa_bits);
    const auto [known, is_new] = arguments_.tensors.try_emplace(place, tensor);
    if (!is_new) known->second.replace(tensor);
    // One move catches a kernel that keeps an address. After it, the same addresses catch a kernel
    // that takes them for the same values.
    if (draws_ == 1) known->second.relocate();
    return tensor.new_empty({0});
  });
  ++draws_;
  drawn_ = inputs;
}

void Fixture::derive() {
  spec::Stack derived = arguments_.live;
  problem_->derive(derived);
  for (size_t i = 0; i < derived.size(); ++i) {
    if (derived[i].isTensor() && !derived[i].is(arguments_.live[i]))
      arguments_.tensors.at({i}).assign(derived[i].toTensor());
  }
}

void Fixture::refill(const Inputs& inputs) {
  const Shuffling shuffling = problem_->shuffling();
  Inputs named = shuffling == Shuffling::Freely ? inputs : inputs.among_few();
  if (shuffling == Shuffling::ByRedrawing && (named.shuffle != 0 || named.edit != 0)) {
    named.seed = derived_seed(derived_seed(named.seed, named.shuffle), named.edit);
    named.shuffle = named.edit = 0;
  }
  Inputs as_drawn = named;
  as_drawn.shuffle = as_drawn.edit = 0;
  arguments_.live.clear();
  if (drawn_ != as_drawn) draw(as_drawn);
  arguments_.inputs = named;
  arguments_.live = with_tensors(others_, [&](Place place, const at::Tensor& /*placeholder*/) {
    const uint32_t phase = problem_->role(place).phase;
    InputTensor& tensor = arguments_.tensors.at(place);
    tensor.refill(named.shuffle * phase, phase == 0 ? 0 : named.edit);
    return tensor.live();
  });
  derive();
}

std::string Fixture::misuse_of_inputs() {
  BitComparison comparison;
  for (const auto& [place, tensor] : arguments_.tensors) {
    tensor.compare_surroundings(comparison);
    if (problem_->role(place).access == Role::Read) tensor.compare_values(comparison);
  }
  if (comparison.are_all_same()) return "";

  std::string reason;
  for (auto& [place, tensor] : arguments_.tensors) {  // all of them, so that every band is mended
    if (tensor.take_stray_writes() && reason.empty())
      reason = "it writes outside the bounds of " + problem_->role(place).name;
  }
  if (!reason.empty()) return reason;
  for (const auto& [place, tensor] : arguments_.tensors) {
    const Role role = problem_->role(place);
    if (role.access != Role::Read || tensor.is_intact()) continue;
    const bool is_zero = !bits_of(tensor.live()).any().item<bool>();
    return fmt::format("it {} {}", is_zero ? "zeroes" : "changes", role.name);
  }
  return "";
}

std::string Fixture::aliasing(const spec::Tensors& outputs) const {
  for (const auto& [place, tensor] : arguments_.tensors) {
    for (const at::Tensor& output : outputs) {
      if (output.numel() == 0 || !output.is_alias_of(tensor.live())) continue;
      const Role role = problem_->role(place);
      if (!role.may_be_returned) return "its output aliases " + role.name;
    }
  }
  return "";
}

Validation Fixture::validate(const spec::Tensors& outputs, Extent extent,
                             const Allowance& allowance) {
  Validation validation{aliasing(outputs)};
  if (validation.failure.empty() && extent == Extent::Everything)
    validation.failure = misuse_of_inputs();
  if (validation.failure.empty())
    validation = problem_->check(arguments_, outputs, extent, allowance);
  if (validation.failure.empty()) return validation;
  constexpr size_t MOST_STRIDES_SHOWN = 8;
  validation.failure += "; input strides";
  for (const auto& [place, tensor] : arguments_.tensors) {
    if (place.item > 0 || place.argument >= MOST_STRIDES_SHOWN) continue;
    validation.failure += fmt::format(" [{}]", fmt::join(tensor.live().strides().vec(), ", "));
  }
  return validation;
}

}  // namespace flbench::harness
