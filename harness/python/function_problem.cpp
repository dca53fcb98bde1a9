// SPDX-License-Identifier: Apache-2.0
#include "harness/python/function_problem.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>

#include "backends/routing/routes.h"

namespace flbench::harness::python {
namespace {

/// How many times the reference has been run with rounding noise. The tolerance is the envelope of
/// those runs, so it only grows, and a kernel that passes early would pass at the last.
constexpr std::array NOISY_RUNS = {0, 2, 4, 8, 16, 48};

/// Python gives three tensors for each output that a piece has: its value, its tolerance, and the
/// RMS share followed by the start of its tile.
constexpr size_t PARTS = 3;

void add_piece(const spec::Tensors& parts, const spec::Tensors& outputs, Extent extent,
               std::vector<OutputCheck>& checks) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const at::Tensor& value = parts[PARTS * i];
    if (!value.defined() || value.numel() == 0) continue;
    const at::Tensor tolerance = parts[PARTS * i + 1].expand_as(value);
    const double* figures = parts[PARTS * i + 2].const_data_ptr<double>();
    const auto add = [&](Tile tile) {
      Expected expected({cut(value, tile), cut(tolerance, tile)}, outputs[i].scalar_type());
      if (extent == Extent::Everything) expected.rms_share = figures[0];
      for (int64_t d = 0; d < value.dim(); ++d) tile.starts[d] += std::llround(figures[1 + d]);
      checks[i].add(tile, expected);
    };
    if (extent == Extent::Spot) {
      add(random_spot(value.sizes()));
      continue;
    }
    const Tiling tiling(value.sizes(), {}, tile_elements(value.device()));
    for (int64_t t = 0; t < tiling.count(); ++t) add(tiling[t]);
  }
}

Role role_from(const Json& fields) {
  const std::string access = fields.at("access");
  return {.name = fields.at("name"),
          .access = access == "read"      ? Role::Read
                    : access == "mutated" ? Role::Mutated
                                          : Role::Scratch,
          .may_be_returned = true,
          .phase = fields.at("phase")};
}

}  // namespace

template <class Action>
auto FunctionProblem::on_reference(Action action) const {
  try {
    // The graph timer makes its own stream current, so the one to restore is whichever that is.
    const c10::StreamGuard keep(c10::impl::VirtualGuardImpl(backing_.type()).getStream(backing_));
    auto result = action();
    const std::string changed = switches_.restore();
    if (changed.empty()) return result;
    throw std::invalid_argument(fmt::format(
        "the reference, check or inputs change a global switch: {}; take that line out", changed));
  } catch (const std::invalid_argument& error) {
    switches_.restore();
    throw BadProblem(error.what());
  }
}

FunctionProblem::FunctionProblem(const Json& description, c10::Device backing)
    : description_(description),
      backing_(backing),
      switches_(backing, false),
      remote_(description) {
  facts_ = on_reference([&] { return remote_.tell({{"do", "open"}}); });
  for (const Json& fields : facts_.at("roles")) roles_.push_back(role_from(fields));
}

spec::Stack FunctionProblem::draw(uint32_t seed, const std::string& distribution) {
  try {
    const spec::Tensors tensors =
        on_reference([&] { return remote_.ask(Step::Arguments, {int64_t{seed}, distribution}); });
    return spec::Stack(tensors.begin(), tensors.end());  // NOLINT(*-braced-init-list)
  } catch (const routing::Declined&) {
    throw LeftOut();
  }
}

Shuffling FunctionProblem::shuffling() const {
  return facts_.at("redraws") ? Shuffling::ByRedrawing : Shuffling::AmongFew;
}

void FunctionProblem::bind(const Arguments& arguments) const {
  spec::Stack values;
  for (const auto& [place, tensor] : arguments.tensors) {
    // Rolled values that are intact need no copy.
    const bool is_sound = role(place).access == Role::Read && tensor.is_intact();
    values.emplace_back(is_sound ? tensor.live() : tensor.trusted());
  }
  const Inputs inputs = arguments.inputs.value_or(Inputs());
  values.insert(values.end(),
                {int64_t{inputs.shuffle}, int64_t{inputs.edit}, inputs.mantissa_bits});
  remote_.ask(Step::Bind, std::move(values));
}

Validation FunctionProblem::compare(const spec::Tensors& outputs, Extent extent) const {
  std::vector<OutputCheck> checks(outputs.begin(), outputs.end());
  const bool is_spot = extent == Extent::Spot;
  const int64_t pieces = is_spot ? 1 : facts_.at("pieces").get<int64_t>();
  Validation validation;
  for (int64_t piece = 0; piece < pieces && validation.failure.empty(); ++piece) {
    const std::vector<OutputCheck> before = checks;
    for (const int runs : NOISY_RUNS) {
      checks = before;
      const spec::Tensors parts = on_reference(
          [&] { return remote_.ask(Step::Reference, {is_spot ? c10::IValue() : piece, runs}); });
      add_piece(parts, outputs, extent, checks);
      validation = finish_all(checks);
      if (validation.failure.empty()) break;
    }
  }
  return validation;
}

Validation FunctionProblem::check(const Arguments& arguments, const spec::Tensors& outputs,
                                  Extent extent, const Allowance& /*allowance*/) {
  bind(arguments);
  const Json findings = on_reference([&] { return remote_.tell({{"do", "check"}}); });
  if (!findings.at("failure").is_null()) return {findings["failure"]};
  if (facts_.at("pieces") == 0) return {};
  Validation validation = compare(outputs, extent);
  if (extent == Extent::Spot && validation.failure.empty()) return validation;
  const Json notes = remote_.tell({{"do", "notes"}});
  validation.warning = notes.at("warning");
  if (!validation.failure.empty()) validation.failure += notes.at("advice").get<std::string>();
  return validation;
}

bool FunctionProblem::reference_holds(const Arguments& arguments) {
  bind(arguments);
  return on_reference([&] { return remote_.tell({{"do", "holds"}}); });
}

spec::Work FunctionProblem::work() const {
  const std::string dtype = description_.at("flop_dtype");
  return {description_.at("bytes"), description_.at("flops"),
          dtype == "bf16"  ? at::kBFloat16
          : dtype == "f16" ? at::kHalf
                           : at::kFloat};
}

}  // namespace flbench::harness::python
