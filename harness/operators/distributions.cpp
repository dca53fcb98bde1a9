// SPDX-License-Identifier: Apache-2.0
#include "harness/operators/distributions.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace flbench::harness {
namespace {

constexpr const char* LARGER = "much larger values";
constexpr const char* SMALLER = "much smaller values";
constexpr std::string_view OTHER_SCALARS = "other scalars";

std::string label_of(const spec::Params& options) {
  std::vector<std::string> words;
  for (const auto& [name, value] : options) words.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}", fmt::join(words, " "));
}

std::vector<spec::Params> value_cases(const spec::Operator& op) {
  const auto option = std::ranges::find(op.options, "values", &spec::Option::name);
  if (!op.value_cases.empty() || option == op.options.end()) return op.value_cases;
  std::vector<spec::Params> all;
  for (const std::string& choice : option->choices) {
    if (choice != option->default_value) all.push_back({{option->name, choice}});
  }
  return all;
}

spec::Stack with_other_scalars(const TestCase& test_case, c10::Device device, uint32_t seed) {
  spec::InputMaker maker(test_case.problem, device, seed, spec::Scalars::Other);
  return test_case.op.arguments(test_case.problem, maker);
}

/// As "eps=0.03"; none if the spec varies none.
std::vector<std::string> changed_scalars(const TestCase& test_case) {
  const spec::Stack others = with_other_scalars(test_case, at::kMeta, 0);
  const auto& parameters = test_case.primitive.library_op().schema().arguments();
  std::vector<std::string> words;
  for (size_t i = 0; i < others.size(); ++i) {
    if (others[i].isDouble() && others[i] != test_case.arguments[i])
      words.push_back(fmt::format("{}={:.3g}", parameters[i].name(), others[i].toDouble()));
  }
  return words;
}

/// Undefined if there is none of 16 bits or more.
at::Tensor first_float(spec::Args arguments) {
  for (const auto& [place, tensor] : tensors_among(arguments)) {
    if (tensor.is_floating_point() && tensor.element_size() > 1) return tensor;
  }
  return {};
}

}  // namespace

std::vector<std::string> distributions_of(const TestCase& test_case) {
  const std::vector<spec::Params> cases = value_cases(test_case.op);
  const auto is_chosen = [&](const spec::Params& options) {
    return std::ranges::any_of(options, [&](const auto& option) {
      return test_case.problem.params().contains(option.first);
    });
  };
  std::vector<std::string> names;
  if (const auto scalars = changed_scalars(test_case); !scalars.empty())
    names.push_back(fmt::format("{} ({})", OTHER_SCALARS, fmt::join(scalars, ", ")));
  for (const spec::Params& options : cases) {
    if (!is_chosen(options)) names.push_back(label_of(options));
  }
  if (cases.empty() && first_float(test_case.arguments).defined())
    names.insert(names.end(), {LARGER, SMALLER});
  return names;
}

spec::Stack draw_arguments(const TestCase& test_case, c10::Device device, uint32_t seed,
                           const std::string& distribution) {
  if (distribution.starts_with(OTHER_SCALARS)) return with_other_scalars(test_case, device, seed);
  for (spec::Params options : value_cases(test_case.op)) {
    if (label_of(options) != distribution) continue;
    options.merge(spec::Params(test_case.problem.params()));
    return TestCase(test_case.op, options).arguments_on(device, seed);
  }
  spec::Stack arguments = test_case.arguments_on(device, seed);
  if (distribution == LARGER || distribution == SMALLER) {
    const at::Tensor first = first_float(arguments);
    // Past the range of f16, unless that is the type.
    const double factor = first.scalar_type() == at::kHalf ? 0x1p4 : 0x1p20;
    without_repeats(first).mul_(distribution == LARGER ? factor : 1 / factor);
  }
  return arguments;
}

}  // namespace flbench::harness
