// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/operator_problem.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>

#include <utility>

#include "harness/operators/distributions.h"

namespace flbench::harness {
namespace {

/// The most elements whose reference is kept.
int64_t cached_elements(c10::Device backing) {
  return int64_t{1} << (backing.is_cpu() ? 24 : 28);
}

/// A slice's arguments, from the copies that no kernel has seen.
spec::Stack trusted(const Arguments& arguments, const Slicing& slicing, const Slice& slice) {
  const auto part = [&](Place place, const at::Tensor& live) {
    const InputTensor& tensor = arguments.tensors.at(place);
    return slicing.cuts(slice, place, live) ? tensor.trusted(slice.of(live.sizes()))
                                            : tensor.trusted();
  };
  return with_tensors(arguments.live, part, slice.item);
}

}  // namespace

OperatorProblem::OperatorProblem(TestCase test_case, c10::Device backing, GivenInputs given)
    : test_case_(std::move(test_case)), backing_(backing), given_(std::move(given)) {
  test_case_.primitive.match_aten(test_case_.arguments, test_case_.outputs, backing.type());
}

spec::Stack OperatorProblem::draw(uint32_t seed, const std::string& distribution) {
  spec::Stack arguments = draw_arguments(test_case_, backing_, seed, distribution);
  if (seed != given_.seed || !distribution.empty()) return arguments;
  for (const auto& [place, values] : given_.tensors) arguments[place].toTensor().copy_(values);
  return arguments;
}

std::vector<std::string> OperatorProblem::distributions() const {
  return distributions_of(test_case_);
}

Role OperatorProblem::role(Place place) const {
  const auto& parameters = test_case_.primitive.library_op().schema().arguments();
  const bool is_updated = std::ranges::count(test_case_.updated, place.argument) > 0;
  // A backward's first argument is mostly the incoming gradient. The others may belong together.
  const bool rolls_apart = test_case_.problem.is_backward() && place.argument == 0;
  return {.name = fmt::format("its input '{}'", parameters[place.argument].name()),
          .access = is_updated ? Role::Mutated : Role::Read,
          .may_be_returned = is_updated,
          .phase = rolls_apart ? 2U : 1U};
}

void OperatorProblem::derive(spec::Stack& arguments) const {
  test_case_.primitive.recompute_saved(arguments);
}

std::string OperatorProblem::misfit(const spec::Tensors& outputs, const spec::Tensors& models,
                                    bool is_stock) const {
  // ATen's composites and Python's functions keep what they save for the backward to themselves.
  const size_t all = models.size();
  const size_t least = all - (is_stock ? test_case_.primitive.declaration().saved_results : 0);
  if (outputs.size() != all && outputs.size() != least)
    return fmt::format("it gave {} outputs, not {}", outputs.size(), least);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!models[i].defined()) continue;
    if (std::string cause = mismatch(outputs[i], models[i]); !cause.empty()) return cause;
    if (outputs[i].device() != backing_) return "its output is on another device";
  }
  return "";
}

void OperatorProblem::expect(const Arguments& arguments, const Slicing& slicing, int64_t first,
                             int64_t end, const Sink& sink) const {
  const auto give = [&](size_t output, const Slice& slice, const spec::Reference& reference) {
    const at::Tensor& model = test_case_.outputs[output];
    sink({output,
          slice.of(model.sizes()),
          {reference, model.scalar_type()},
          reference.stock_tolerance});
  };
  std::map<size_t, spec::Reference> sums;
  for (int64_t index = first; index < end; ++index) {
    const Slice slice = slicing[index];
    const std::vector<spec::Reference> references =
        test_case_.primitive.reference_of_slice(trusted(arguments, slicing, slice), arguments.live);
    for (size_t i = 0; i < references.size(); ++i) {
      const size_t output = slicing.output_of(slice, i);
      if (test_case_.outputs[output].numel() == 0) continue;
      if (!slicing.is_summed(output)) {
        give(output, slice, references[i]);
      } else if (const auto [sum, is_new] = sums.try_emplace(output, references[i]); !is_new) {
        for (const auto member : {&spec::Reference::value, &spec::Reference::slack,
                                  &spec::Reference::stock_tolerance}) {
          at::Tensor& total = sum->second.*member;
          if (total.defined()) total = total + references[i].*member;
        }
      }
    }
  }
  if (end - first < slicing.count()) return;
  for (const auto& [output, sum] : sums) give(output, {}, sum);
}

Validation OperatorProblem::check_properties(const spec::PropertyPrimitive& primitive,
                                             const Arguments& arguments, spec::Tensors outputs,
                                             Extent extent) const {
  const spec::Tensors models = primitive.allocate(
      with_tensors(arguments.live, [](Place /*place*/, const at::Tensor& tensor) {
        return tensor.new_empty(tensor.sizes(), at::device(at::kMeta));
      }));
  if (std::string cause = misfit(outputs, models, false); !cause.empty()) return {std::move(cause)};
  const Slicing slicing(test_case_, SPOT_ELEMENTS);
  const bool is_spot = extent == Extent::Spot && slicing.count() > 0;
  const Slice slice = is_spot ? slicing[random_index(slicing.count())] : Slice();
  for (at::Tensor& output : outputs) output = cut(output, slice.of(output.sizes()));
  const spec::Finding found =
      primitive.check(is_spot ? trusted(arguments, slicing, slice) : arguments.trusted(), outputs);
  Validation validation{found.failure};
  validation.excess = found.excess;
  if (std::isfinite(found.excess))
    validation.accuracy = {{"accuracy.tolerance_used_pct", 100 * found.excess}};
  return validation;
}

Validation OperatorProblem::check(const Arguments& arguments, const spec::Tensors& outputs,
                                  Extent extent, const Allowance& allowance) {
  if (const auto* stated = dynamic_cast<const spec::PropertyPrimitive*>(&test_case_.primitive))
    return check_properties(*stated, arguments, outputs, extent);
  if (std::string cause = misfit(outputs, test_case_.outputs, allowance.is_stock); !cause.empty())
    return {std::move(cause)};
  std::vector<OutputCheck> checks(outputs.begin(), outputs.end());
  const auto add = [&](const Expectation& part) {
    if (part.output >= checks.size()) return;
    Expected expected = part.expected;
    if (allowance.is_stock && part.stock_tolerance.defined())
      expected.allowed = expected.allowed + part.stock_tolerance;
    checks[part.output].add(part.tile, expected);
  };
  const Slicing slicing(test_case_,
                        extent == Extent::Spot ? SPOT_ELEMENTS : tile_elements(backing_));
  int64_t elements = 0;
  for (const at::Tensor& output : test_case_.outputs) elements += output.numel();

  if (extent == Extent::Spot && slicing.count() > 0) {
    const int64_t index = random_index(slicing.count());
    expect(arguments, slicing, index, index + 1, add);
  } else if (elements > cached_elements(backing_) || !arguments.inputs) {
    expect(arguments, slicing, 0, slicing.count(), add);
  } else {
    if (std::exchange(cached_for_, arguments.inputs) != arguments.inputs) cache_.clear();
    if (cache_.empty()) {
      std::vector<Expectation> all;  // so that an exception leaves no half of them
      expect(arguments, slicing, 0, slicing.count(),
             [&](const Expectation& part) { all.push_back(part); });
      cache_ = std::move(all);
    }
    std::ranges::for_each(cache_, add);
  }
  return finish_all(checks);
}

bool OperatorProblem::reference_holds(const Arguments& arguments) {
  if (!arguments.inputs || arguments.inputs->distribution.empty()) return true;
  const spec::Primitive& primitive = test_case_.primitive;
  const spec::Stack copies =
      with_tensors(arguments.trusted(),
                   [](Place /*place*/, const at::Tensor& tensor) { return tensor.clone(); });
  try {
    spec::Tensors outputs = primitive.stock(copies);
    if (!test_case_.updated.empty()) outputs = updated_tensors(primitive, copies);
    primitive.match_aten(copies, outputs, backing_.type());
    outputs.pop_back_n(primitive.declaration().saved_results);
    return !misfit(outputs, test_case_.outputs, true).empty() ||
           check(arguments, outputs, Extent::Everything, {.is_stock = true}).failure.empty();
  } catch (const c10::Error&) {
    return true;  // that stock has no kernel or no memory for the case excuses nobody
  }
}

}  // namespace flbench::harness
