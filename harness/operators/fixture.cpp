// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/fixture.h"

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
  return int64_t{1} << (host.is_cpu() ? 24 : 27);
}

/// The first failure, or else the worst of each figure.
Validation combine(std::vector<Validation> parts) {
  Validation all;
  for (Validation& part : parts) {
    if (!part.failure.empty()) return std::move(part);
    for (const auto& [key, value] : part.accuracy)
      all.accuracy[key] = std::max(all.accuracy[key], value);
  }
  return all;
}

}  // namespace

Blueprint::Blueprint(const spec::Operator& op, const spec::Params& params)
    : op(op),
      problem(params, op.options),
      primitive(problem.is_backward() ? *op.backward : *op.forward),
      arguments(arguments_on(at::kMeta, 0)),
      outputs(primitive.allocate(arguments)) {}

spec::Stack Blueprint::arguments_on(c10::Device device, uint32_t seed) const {
  spec::InputMaker maker(problem, device, seed);
  return op.arguments(problem, maker);
}

spec::Work Blueprint::work() const {
  spec::Work work = primitive.work(arguments);
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) continue;
    const at::Tensor& tensor = argument.toTensor();
    work.bytes -= static_cast<double>(tensor.nbytes() - without_repeats(tensor).nbytes());
  }
  return work;
}

void Fixture::generate(uint32_t seed) {
  // The old arguments live until the new ones exist, so the two have different addresses.
  host_arguments_ = blueprint_.arguments_on(host_, seed);
  flagos_arguments_ = host_arguments_;
  tensors_.clear();
  for (size_t i = 0; i < host_arguments_.size(); ++i) {
    if (!host_arguments_[i].isTensor()) continue;
    flagos_arguments_[i] = device::flagos_view(host_arguments_[i].toTensor());
    tensors_.emplace(i, host_arguments_[i].toTensor());
  }
}

void Fixture::refill(const Inputs& inputs) {
  if (tensors_.empty() || inputs.seed != inputs_.seed) generate(inputs.seed);
  inputs_ = inputs;
  for (auto& [place, tensor] : tensors_) tensor.refill(inputs);
}

std::string Fixture::misconduct(const spec::Tensors& outputs, Extent extent) const {
  if (outputs.size() != blueprint_.outputs.size()) {
    return fmt::format("it gave {} outputs, not {}", outputs.size(), blueprint_.outputs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (std::string cause = mismatch(outputs[i], blueprint_.outputs[i]); !cause.empty())
      return cause;
    if (outputs[i].device() != host_) return "its output is on another device";
  }
  for (const auto& [place, tensor] : tensors_) {
    const auto& name = blueprint_.primitive.library_op().schema().arguments()[place].name();
    for (const at::Tensor& output : outputs) {
      if (output.numel() > 0 && output.is_alias_of(tensor.live())) {
        return fmt::format("its output aliases the input '{}'", name);
      }
    }
    if (extent == Extent::Everything && !tensor.is_intact()) {
      const bool is_zero = tensor.live().count_nonzero().item<int64_t>() == 0;
      return fmt::format("it {} its input '{}'", is_zero ? "zeroes" : "changes", name);
    }
  }
  return "";
}

/// For a tile of the outputs, or with null for all of them.
std::vector<Expected> Fixture::expect(const Tile* tile) const {
  spec::Stack arguments = host_arguments_;
  const at::Tensor& model = blueprint_.outputs[0];
  for (const auto& [place, tensor] : tensors_) {
    if (tile == nullptr || tensor.live().dim() != model.dim()) {
      arguments[place] = tensor.trusted();
      continue;
    }
    Tile own = *tile;
    for (int64_t d = 0; d < model.dim(); ++d) {
      if (tensor.live().size(d) == model.size(d)) continue;
      own.starts[d] = 0;
      own.sizes[d] = tensor.live().size(d);
    }
    arguments[place] = tensor.trusted(own);
  }
  std::vector<Expected> expected;
  for (const spec::Reference& reference : blueprint_.primitive.reference(arguments)) {
    expected.emplace_back(reference, blueprint_.outputs[expected.size()].scalar_type());
  }
  return expected;
}

Validation Fixture::compare(const spec::Tensors& outputs, Extent extent) {
  std::vector<OutputCheck> checks(outputs.begin(), outputs.end());
  const c10::IntArrayRef shape = outputs[0].sizes();
  const Tiling tiling(shape, blueprint_.primitive.coupled_dims(blueprint_.arguments),
                      extent == Extent::Spot ? SPOT_ELEMENTS : tile_elements(host_));
  const auto add = [&](const Tile& tile, const std::vector<Expected>& expected) {
    for (size_t i = 0; i < checks.size(); ++i) checks[i].add(tile, expected[i]);
  };

  if (std::ranges::any_of(outputs,
                          [&](const at::Tensor& other) { return other.sizes() != shape; })) {
    const std::vector<Expected> expected = expect(nullptr);  // unlike outputs share no tiling
    for (size_t i = 0; i < checks.size(); ++i) {
      const Tiling whole(outputs[i].sizes(), {}, INT64_MAX);
      if (whole.count() > 0) checks[i].add(whole[0], expected[i]);
    }
  } else if (extent == Extent::Spot && tiling.count() > 0) {
    const Tile tile = tiling[std::uniform_int_distribution<int64_t>(0, tiling.count() - 1)(spots_)];
    add(tile, expect(&tile));
  } else {
    if (std::exchange(cached_for_, inputs_) != inputs_) cache_.clear();
    const bool is_cached = outputs[0].numel() <= cached_elements(host_);
    for (int64_t i = 0; i < tiling.count(); ++i) {
      const Tile tile = tiling[i];
      if (is_cached && i == std::ssize(cache_)) cache_.push_back(expect(&tile));
      add(tile, is_cached ? cache_[i] : expect(&tile));
    }
  }

  std::vector<Validation> parts;
  parts.reserve(checks.size());
  for (const OutputCheck& check : checks) parts.push_back(check.finish());
  return combine(std::move(parts));
}

Validation Fixture::validate(const spec::Tensors& outputs, Extent extent) {
  Validation validation{misconduct(outputs, extent)};
  if (validation.failure.empty()) validation = compare(outputs, extent);
  if (validation.failure.empty()) return validation;
  validation.failure += "; input strides";
  for (const auto& [place, tensor] : tensors_) {
    validation.failure += fmt::format(" [{}]", fmt::join(tensor.live().strides().vec(), ", "));
  }
  return validation;
}

}  // namespace flbench::harness
