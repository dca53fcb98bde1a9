// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/problem.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

namespace flbench::spec {
namespace {

struct DtypeNames {
  at::ScalarType dtype;
  std::array<std::string_view, 3> names;  ///< The first is ours.
};
constexpr DtypeNames DTYPES[] = {{at::kFloat, {"f32", "fp32", "float32"}},
                                 {at::kHalf, {"f16", "fp16", "float16"}},
                                 {at::kBFloat16, {"bf16", "bf16", "bfloat16"}}};

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::vector<int64_t> parse_shape(const std::string& text) {
  constexpr double MAX_ELEMENTS = 0x1p50;  // keeps byte counts and strides far from overflow
  constexpr size_t MAX_DIMS = 16;
  std::vector<int64_t> shape;
  double elements = 1;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find_first_of("xX", start), text.size());
    const std::string_view digits = std::string_view(text).substr(start, end - start);
    if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos ||
        shape.size() == MAX_DIMS) {
      throw std::invalid_argument(
          fmt::format("malformed shape '{}'; write up to {} sizes joined by x, such as 4096x1024",
                      text, MAX_DIMS));
    }
    shape.push_back(parse_integer(digits).value_or(INT64_MAX));
    elements *= std::max(1.0, static_cast<double>(shape.back()));
    start = end + 1;
  }
  if (elements > MAX_ELEMENTS) {
    throw std::invalid_argument(
        fmt::format("shape {} cannot fit in any machine's memory; choose a smaller one", text));
  }
  return shape;
}

at::ScalarType parse_dtype(const std::string& text) {
  for (const auto& [dtype, names] : DTYPES) {
    if (std::find(names.begin(), names.end(), text) != names.end()) return dtype;
  }
  throw std::invalid_argument(
      fmt::format("unknown dtype '{}'; use one of {}", text, fmt::join(dtype_names(), ", ")));
}

std::string checked_value(const Option& option, const std::string& value) {
  const auto& choices = option.choices;
  if (std::find(choices.begin(), choices.end(), value) != choices.end()) return value;
  if (!choices.empty()) {
    throw std::invalid_argument(fmt::format("unknown {} '{}'; use one of {}", option.name, value,
                                            fmt::join(choices, ", ")));
  }
  if (const auto number = parse_integer(value)) return std::to_string(*number);
  throw std::invalid_argument(fmt::format("cannot read {} '{}'; give an integer, such as {}",
                                          option.name, value, option.default_value));
}

}  // namespace

const std::vector<std::string>& dtype_names() {
  static const auto all = [] {
    std::vector<std::string> names;
    for (const DtypeNames& known : DTYPES) names.emplace_back(known.names[0]);
    return names;
  }();
  return all;
}

std::string dtype_name(at::ScalarType dtype) {
  for (const DtypeNames& known : DTYPES) {
    if (known.dtype == dtype) return std::string(known.names[0]);
  }
  return dtype == at::kFloat8_e4m3fn ? "e4m3" : c10::toString(dtype);
}

std::string shape_name(c10::IntArrayRef sizes) {
  return sizes.empty() ? "1" : fmt::format("{}", fmt::join(sizes, "x"));
}

const Option& layout_option() {
  static const Option option{
      "layout",
      "contiguous",
      {"contiguous", "transposed", "strided", "padded", "offset", "expanded"}};
  return option;
}

Problem::Problem(const Params& params, const std::vector<Option>& options)
    : shape_(parse_shape(params.at("shape"))), dtype_(parse_dtype(params.at("dtype"))) {
  params_ = {{"shape", shape_name(shape_)},
             {"dtype", dtype_name(dtype_)},
             {"pass", checked_value({"pass", "", {"forward", "backward"}}, params.at("pass"))}};
  std::vector<std::string> known;
  for (const Option& option : options) {
    const auto given = params.find(option.name);
    const std::string value =
        given == params.end() ? option.default_value : checked_value(option, given->second);
    options_[option.name] = value;
    if (value != option.default_value) params_[option.name] = value;
    known.push_back(option.name);
  }
  for (const auto& [name, value] : params) {
    if (params_.contains(name) || options_.contains(name)) continue;
    throw std::invalid_argument(
        fmt::format("unknown parameter '{}'; use one of {}", name, fmt::join(known, ", ")));
  }
}

InputMaker::InputMaker(const Problem& problem, c10::Device device, uint64_t seed, Scalars scalars)
    : problem_(problem), device_(device), scalars_(scalars) {
  if (device.is_meta()) return;
  generator_ = device.is_cpu() ? at::detail::createCPUGenerator()
                               : at::globalContext()
                                     .getAcceleratorHooksInterface(device.type())
                                     .getNewGenerator(device.index());
  generator_->set_current_seed(seed);
}

at::Tensor InputMaker::integers(c10::IntArrayRef shape, int64_t limit) {
  at::Tensor values = at::empty(shape, at::device(device_).dtype(at::kLong));
  return device_.is_meta() ? values : values.random_(0, limit, generator_);
}

at::Tensor InputMaker::placed(const at::Tensor& values) const {
  return problem_.option(layout_option().name) == "offset" ? laid_out(values) : values;
}

at::Tensor InputMaker::normal() {
  return normal(problem_.shape());
}

at::Tensor InputMaker::normal(c10::IntArrayRef shape) {
  at::Tensor values = at::empty(shape, at::device(device_).dtype(problem_.dtype()));
  if (device_.is_meta()) return values;
  // Drawn in fp32, whose tails are finer than those of a 16-bit draw, a piece at a time.
  constexpr int64_t PIECE = int64_t{1} << 24;
  for (const at::Tensor& piece : values.view(-1).split(PIECE)) {
    piece.copy_(at::randn(piece.sizes(), generator_, at::device(device_).dtype(at::kFloat)));
  }
  return values;
}

at::Tensor InputMaker::laid_out(const at::Tensor& values) const {
  const std::string& layout = problem_.option(layout_option().name);
  if (layout == "contiguous" || values.numel() == 0) return values;
  if (layout == "transposed") return values.transpose(0, -1).contiguous().transpose(0, -1);
  if (layout == "expanded") return values.narrow(-1, 0, 1).contiguous().expand_as(values);
  // The gaps hold NaN, so a kernel that reads them is found out.
  if (layout == "offset") {
    return values.new_full(values.numel() + 1, NAN).slice(0, 1).view_as(values).copy_(values);
  }
  constexpr int64_t ROW_PADDING = 16;
  const int64_t width = values.size(-1);
  const int64_t step = layout == "strided" ? 2 : 1;
  std::vector<int64_t> sizes = values.sizes().vec();
  sizes.back() = layout == "strided" ? width * step : width + ROW_PADDING;
  return values.new_full(sizes, NAN).slice(-1, 0, width * step, step).copy_(values);
}

}  // namespace flbench::spec
