// SPDX-License-Identifier: Apache-2.0
#include "harness/check/output_check.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cfloat>
#include <cmath>

#include "harness/check/bits.h"
#include "harness/testbed/allocation_watch.h"
#include "ops_spec/common/operator.h"

namespace flbench::harness {
namespace {

/// f16 has subnormal results. In the other types, kernels may flush those to zero.
double underflow(at::ScalarType dtype) {
  return dtype == at::kHalf ? 0x1p-24 : 4.0 * FLT_MIN;
}

int64_t count(const at::Tensor& mask) {
  return mask.count_nonzero().item<int64_t>();
}

std::string unwritten(const at::Tensor& output) {
  int64_t poison = POISON;
  for (int64_t bytes = 2; bytes < output.element_size(); bytes *= 2)
    poison |= poison << (8 * bytes);
  if (output.element_size() == 1) return "";
  const at::Tensor is_poison = (bits_of(output) == poison).flatten();
  const int64_t total = count(is_poison);
  if (total == 0) return "";
  if (total == output.numel()) return "it allocates its output and never writes it";
  if (count(is_poison.slice(0, -total)) == total) {
    return fmt::format("it skips the tail: the last {} elements are never written", total);
  }
  return fmt::format("{} elements are never written, or come from unwritten memory", total);
}

}  // namespace

Expected::Expected(const spec::Reference& reference, at::ScalarType dtype)
    : value(reference.value.to(at::kDouble).contiguous()), rms_limit(reference.rms_limit) {
  const double epsilon = at::isFloatingType(dtype) ? spec::epsilon(dtype) : 0;
  allowed = value.abs().mul_(epsilon).add_(underflow(dtype));
  if (reference.slack.defined()) allowed += reference.slack;
}

void OutputCheck::add(const Tile& tile, const Expected& expected) {
  const at::Tensor actual = cut(output_, tile);
  at::Tensor value = expected.value;
  at::Tensor error =
      actual.to(at::kDouble, false, true, at::MemoryFormat::Contiguous).sub_(value).abs_();
  at::Tensor ratio = error / expected.allowed;
  const auto summarize = [&] {  // in one transfer
    return at::stack({ratio.max(), error.max(), error.view(-1).dot(error.view(-1)),
                      value.view(-1).dot(value.view(-1)), ratio.view(-1).dot(ratio.view(-1))})
        .cpu();
  };
  at::Tensor summary = summarize();
  if (!std::isfinite(summary.const_data_ptr<double>()[0])) {
    // NaN must meet NaN, and an infinity a value that may overflow to it. Anything else is
    // infinitely wrong.
    const at::Tensor wide = actual.to(at::kDouble);
    const at::Tensor furthest = value + value.sign() * expected.allowed;
    const at::Tensor agreed =
        (wide.isnan() & value.isnan()) | (expected.allowed == spec::UNCHECKED) |
        (wide.isinf() & ((wide == value) | (wide == furthest.to(actual.dtype()).to(at::kDouble))));
    ratio.masked_fill_(agreed, 0).nan_to_num_(INFINITY, INFINITY);
    value = value.masked_fill(~error.isfinite(), 0);
    error.nan_to_num_(0, 0);
    summary = summarize();
  }
  const double* figures = summary.const_data_ptr<double>();
  if (figures[0] > 1) note_failures(tile, expected, ratio);
  checked_ += actual.numel();
  worst_ratio_ = std::max(worst_ratio_, figures[0]);
  max_error_ = std::max(max_error_, figures[1]);
  error_squares_ += figures[2];
  value_squares_ += figures[3];
  allowed_squares_ += expected.rms_limit * expected.rms_limit * static_cast<double>(actual.numel());
  if (expected.rms_share == 0) return;
  share_squares_ += figures[4];
  allowed_share_squares_ += std::pow(expected.rms_share, 2) * static_cast<double>(actual.numel());
}

void OutputCheck::note_failures(const Tile& tile, const Expected& expected,
                                const at::Tensor& ratio) {
  wrong_ += count(ratio > 1);
  if (ratio.max().item<double>() <= worst_ratio_) return;
  int64_t place = ratio.argmax().item<int64_t>();
  const auto at = [place](const at::Tensor& tensor) {
    return tensor.flatten()[place].item<double>();
  };
  worst_tile_ = tile;
  worst_ = {{tile.starts.begin(), tile.starts.end()},
            at(expected.value),
            at(cut(output_, tile)),
            at(expected.allowed)};
  for (size_t d = tile.sizes.size(); d-- > 0; place /= tile.sizes[d]) {
    worst_.index[d] += place % tile.sizes[d];
  }
}

double OutputCheck::relative_rms() const {
  return std::sqrt(error_squares_ / value_squares_);
}

std::string OutputCheck::diagnosis() const {
  if (std::string gaps = unwritten(output_); !gaps.empty()) return gaps;
  if (count(bits_of(output_)) == 0) return "its output is all zeros";
  if (std::isinf(worst_ratio_)) return "a NaN or an infinity differs from the reference";
  constexpr int64_t ENOUGH_TO_TELL = 64;
  if (output_.scalar_type() == at::kFloat && wrong_ > std::max(ENOUGH_TO_TELL, checked_ / 4) &&
      relative_rms() < 0x1p-6) {
    for (const auto& [lost_bits, name] : {std::pair(16, "bf16"), {13, "TF32 or f16"}}) {
      if (count(bits_of(cut(output_, worst_tile_)).bitwise_and((1 << lost_bits) - 1)) > 0) continue;
      return fmt::format("its f32 output has the lower precision of {}: its last {} bits are zeros",
                         name, lost_bits);
    }
  }
  return "its output is out of tolerance";
}

Validation OutputCheck::finish() const {
  Validation validation;
  if (checked_ == 0) return validation;
  const auto root_of = [](double sum, double limit) {
    return limit > 0 ? std::sqrt(sum / limit) : 0;
  };
  const double rms_ratio = std::max(root_of(error_squares_, allowed_squares_),
                                    root_of(share_squares_, allowed_share_squares_));
  validation.excess = std::max(worst_ratio_, rms_ratio);
  if (std::isfinite(worst_ratio_)) {
    validation.accuracy = {{"accuracy.max_abs_error", max_error_},
                           {"accuracy.tolerance_used_pct", 100 * validation.excess}};
    if (value_squares_ > 0) validation.accuracy["accuracy.rel_rms_error"] = relative_rms();
  }
  if (wrong_ == 0 && rms_ratio > 1) {
    validation.failure = fmt::format(
        "its output is out of tolerance as a whole: its relative RMS error is {:.3g}, and may be "
        "{:.3g}",
        relative_rms(), relative_rms() / rms_ratio);
  }
  if (wrong_ == 0) return validation;
  validation.failure = fmt::format(
      "{}; {} of {} checked elements are wrong, worst at [{}]: expected {:.9g}, actual {:.9g}, "
      "allowed error {:.3g}; output strides [{}]",
      diagnosis(), wrong_, checked_, fmt::join(worst_.index, ", "), worst_.expected, worst_.actual,
      worst_.allowed, fmt::join(output_.strides().vec(), ", "));
  return validation;
}

Validation combine(std::vector<Validation> parts) {
  Validation all;
  for (size_t i = 0; i < parts.size(); ++i) {
    Validation& part = parts[i];
    if (!part.failure.empty()) {
      if (parts.size() > 1) part.failure += fmt::format("; output {}", i);
      for (const Validation& other : parts) part.excess = std::max(part.excess, other.excess);
      return std::move(part);
    }
    all.excess = std::max(all.excess, part.excess);
    for (const auto& [key, value] : part.accuracy)
      all.accuracy[key] = std::max(all.accuracy[key], value);
  }
  return all;
}

Validation finish_all(const std::vector<OutputCheck>& checks) {
  std::vector<Validation> parts;
  parts.reserve(checks.size());
  for (const OutputCheck& check : checks) parts.push_back(check.finish());
  return combine(std::move(parts));
}

std::string mismatch(const at::Tensor& output, const at::Tensor& model) {
  if (!output.defined()) return "it produced no output";
  if (output.sizes() == model.sizes() && output.dtype() == model.dtype()) return "";
  return fmt::format("its output is {} [{}] and should be {} [{}]",
                     spec::dtype_name(output.scalar_type()), fmt::join(output.sizes().vec(), ", "),
                     spec::dtype_name(model.scalar_type()), fmt::join(model.sizes().vec(), ", "));
}

Validation check_output(const at::Tensor& output, const spec::Reference& reference) {
  return check_output(output, reference, Extent::Everything);
}

Validation check_output(const at::Tensor& output, const spec::Reference& reference, Extent extent) {
  const at::Tensor model =
      output.defined() ? output.new_empty(reference.value.sizes(), at::device(at::kMeta)) : output;
  if (std::string cause = mismatch(output, model); !cause.empty()) return {std::move(cause)};
  OutputCheck check(output);
  const auto add = [&](const Tile& tile, double rms_limit) {
    const at::Tensor& slack = reference.slack;
    const spec::Reference part{cut(reference.value, tile),
                               slack.defined() ? cut(slack.expand_as(output), tile) : slack,
                               {},
                               rms_limit};
    check.add(tile, {part, output.scalar_type()});
  };
  if (extent == Extent::Spot && output.numel() > 0) {
    add(random_spot(output.sizes()), 0);
  } else {
    const Tiling tiling(output.sizes(), {}, tile_elements(output.device()));
    for (int64_t i = 0; i < tiling.count(); ++i) add(tiling[i], reference.rms_limit);
  }
  return check.finish();
}

}  // namespace flbench::harness
