// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/fixture.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "backends/device/flagos.h"

namespace flbench::harness {
namespace {

constexpr int64_t SPOT_ELEMENTS = 4096;

/// The most elements whose reference is kept.
int64_t cached_elements(c10::Device host) {
  return int64_t{1} << (host.is_cpu() ? 24 : 28);
}

}  // namespace

Fixture::Fixture(Blueprint blueprint, c10::Device host, GivenInputs given)
    : blueprint_(std::move(blueprint)),
      host_(host),
      given_(std::move(given)),
      is_on_flagos_(device::is_registered_over(host.type())) {
  blueprint_.primitive.match_aten(blueprint_.outputs, host.type());
}

void Fixture::generate(uint32_t seed) {
  // The old arguments live until the new ones exist, so the two have different addresses.
  host_arguments_ = blueprint_.arguments_on(host_, seed);
  tensors_.clear();
  flagos_arguments_ = with_tensors(host_arguments_, [&](Place place, const at::Tensor& tensor) {
    if (seed == given_.seed && given_.tensors.contains(place.argument)) {
      const at::Tensor& values = given_.tensors.at(place.argument);
      tensor.copy_(values.numel() == tensor.numel() ? values.reshape_as(tensor) : values);
    }
    tensors_.emplace(place, tensor);
    return is_on_flagos_ ? device::flagos_view(tensor) : tensor;
  });
}

void Fixture::adopt(spec::Stack arguments) {
  host_arguments_ = std::move(arguments);
  tensors_.clear();
  cache_.clear();
  for (const auto& [place, tensor] : tensors_among(host_arguments_))
    tensors_.emplace(place, tensor);
}

spec::Stack Fixture::trusted_arguments() const {
  return with_tensors(host_arguments_, [&](Place place, const at::Tensor& /*live*/) {
    return tensors_.at(place).trusted();
  });
}

void Fixture::refill(const Inputs& inputs) {
  if (tensors_.empty() || inputs.seed != inputs_.seed) generate(inputs.seed);
  inputs_ = inputs;
  for (auto& [place, tensor] : tensors_) tensor.refill(inputs);
  spec::Stack consistent = host_arguments_;
  blueprint_.primitive.recompute_saved(consistent);
  for (size_t i = 0; i < consistent.size(); ++i) {
    if (consistent[i].isTensor() && !consistent[i].is(host_arguments_[i])) {
      tensors_.at({i}).assign(consistent[i].toTensor());
    }
  }
}

const std::string& Fixture::name_at(Place place) const {
  return blueprint_.primitive.library_op().schema().arguments()[place.argument].name();
}

std::string Fixture::changed_input() const {
  for (const auto& [place, tensor] : tensors_) {
    if (std::ranges::count(blueprint_.updated, place.argument) > 0 || tensor.is_intact()) continue;
    const bool is_zero = tensor.live().count_nonzero().item<int64_t>() == 0;
    return fmt::format("it {} its input '{}'", is_zero ? "zeroes" : "changes", name_at(place));
  }
  return "";
}

std::string Fixture::misconduct(const spec::Tensors& outputs, Extent extent, bool is_stock) const {
  // ATen's composites and Python's functions keep what they save for the backward to themselves.
  const size_t all = blueprint_.outputs.size();
  const size_t least = all - (is_stock ? blueprint_.primitive.declaration().saved_results : 0);
  if (outputs.size() != all && outputs.size() != least)
    return fmt::format("it gave {} outputs, not {}", outputs.size(), least);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!blueprint_.outputs[i].defined()) continue;
    if (std::string cause = mismatch(outputs[i], blueprint_.outputs[i]); !cause.empty())
      return cause;
    if (outputs[i].device() != host_) return "its output is on another device";
  }
  for (const auto& [place, tensor] : tensors_) {
    if (std::ranges::count(blueprint_.updated, place.argument) > 0) continue;
    for (const at::Tensor& output : outputs) {
      if (output.numel() > 0 && output.is_alias_of(tensor.live())) {
        return fmt::format("its output aliases the input '{}'", name_at(place));
      }
    }
  }
  return extent == Extent::Everything ? changed_input() : "";
}

void Fixture::expect(const Slicing& slicing, int64_t first, int64_t end, const Sink& sink) const {
  const auto give = [&](size_t output, const Slice& slice, const spec::Reference& reference) {
    const at::Tensor& model = blueprint_.outputs[output];
    sink(
        {output, slice.of(model.sizes()), {reference, model.scalar_type()}, reference.stock_slack});
  };
  std::map<size_t, spec::Reference> sums;
  for (int64_t index = first; index < end; ++index) {
    const Slice slice = slicing[index];
    const auto trusted = [&](Place place, const at::Tensor& live) {
      const InputTensor& tensor = tensors_.at(place);
      return slicing.cuts(slice, place, live) ? tensor.trusted(slice.of(live.sizes()))
                                              : tensor.trusted();
    };
    const std::vector<spec::Reference> references = blueprint_.primitive.reference_of_slice(
        with_tensors(host_arguments_, trusted, slice.item), host_arguments_);
    for (size_t i = 0; i < references.size(); ++i) {
      const size_t output = slicing.output_of(slice, i);
      if (blueprint_.outputs[output].numel() == 0) continue;
      if (!slicing.is_summed(output)) {
        give(output, slice, references[i]);
      } else if (const auto [sum, is_new] = sums.try_emplace(output, references[i]); !is_new) {
        for (const auto member :
             {&spec::Reference::value, &spec::Reference::slack, &spec::Reference::stock_slack}) {
          at::Tensor& total = sum->second.*member;
          if (total.defined()) total = total + references[i].*member;
        }
      }
    }
  }
  if (end - first < slicing.count()) return;
  for (const auto& [output, sum] : sums) give(output, {}, sum);
}

Validation Fixture::compare(const spec::Tensors& outputs, Extent extent, bool is_stock) {
  std::vector<OutputCheck> checks(outputs.begin(), outputs.end());
  const auto check = [&](const Expectation& part) {
    if (part.output >= checks.size()) return;
    Expected expected = part.expected;
    if (is_stock && part.stock_slack.defined())
      expected.allowed = expected.allowed + part.stock_slack;
    checks[part.output].add(part.tile, expected);
  };
  const Slicing slicing(blueprint_, extent == Extent::Spot ? SPOT_ELEMENTS : tile_elements(host_));
  int64_t elements = 0;
  for (const at::Tensor& output : blueprint_.outputs) elements += output.numel();

  if (extent == Extent::Spot && slicing.count() > 0) {
    const int64_t index = std::uniform_int_distribution<int64_t>(0, slicing.count() - 1)(spots_);
    expect(slicing, index, index + 1, check);
  } else if (elements > cached_elements(host_)) {
    expect(slicing, 0, slicing.count(), check);
  } else {
    if (std::exchange(cached_for_, inputs_) != inputs_) cache_.clear();
    if (cache_.empty()) {
      std::vector<Expectation> all;  // so that an exception leaves no half of them
      expect(slicing, 0, slicing.count(), [&](const Expectation& part) { all.push_back(part); });
      cache_ = std::move(all);
    }
    std::ranges::for_each(cache_, check);
  }

  std::vector<Validation> parts;
  parts.reserve(checks.size());
  for (const OutputCheck& finished : checks) parts.push_back(finished.finish());
  return combine(std::move(parts));
}

Validation Fixture::validate(const spec::Tensors& outputs, Extent extent, bool is_stock) {
  Validation validation{misconduct(outputs, extent, is_stock)};
  if (validation.failure.empty()) validation = compare(outputs, extent, is_stock);
  if (validation.failure.empty()) return validation;
  validation.failure += "; input strides";
  for (const auto& [place, tensor] : tensors_) {
    if (place.item > 0) continue;
    validation.failure += fmt::format(" [{}]", fmt::join(tensor.live().strides().vec(), ", "));
  }
  return validation;
}

}  // namespace flbench::harness
