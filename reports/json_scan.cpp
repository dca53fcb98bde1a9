// SPDX-License-Identifier: Apache-2.0
#include "reports/json_scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "reports/json_fields.h"

namespace flbench {
namespace {

/// Reads a narrow subset of JSON. Each method says whether it found what it is named for.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  size_t left() const { return rest_.size(); }

  bool take(char symbol) {
    skip_blanks();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool read(metrics::Rounds& rounds) {
    return items('[', ']', [&] {
      std::vector<double>& samples = rounds.emplace_back();
      return items('[', ']', [&] {
        return number(samples.emplace_back()) && fields::is_time(samples.back());
      });
    });
  }

  bool read(metrics::Metrics& figures) {
    return items('{', '}', [&] {
      const std::string_view name = key();
      return !name.empty() && take(':') &&
             number(figures.emplace_hint(figures.end(), name, 0)->second);
    });
  }

 private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }

  void skip_blanks() {
    while (!rest_.empty() &&
           (rest_[0] == ' ' || rest_[0] == '\n' || rest_[0] == '\r' || rest_[0] == '\t')) {
      rest_.remove_prefix(1);
    }
  }

  /// One or more.
  template <class Item>
  bool items(char open, char close, Item item) {
    if (!take(open)) return false;
    do {
      if (!item()) return false;
    } while (take(','));
    return take(close);
  }

  /// Printable ASCII with no escapes; else empty.
  std::string_view key() {
    if (!take('"')) return {};
    const auto* end = std::ranges::find_if(
        rest_, [](char c) { return c == '"' || c == '\\' || c < ' ' || c > '~'; });
    const std::string_view name(rest_.begin(), end);
    rest_.remove_prefix(name.size());
    return rest_.starts_with('"') && take('"') ? name : std::string_view();
  }

  bool number(double& value) {
    skip_blanks();
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) return false;
    // from_chars also takes inf, .5, 01 and 1., which are not JSON.
    const std::string_view digits(rest_.begin() + (rest_[0] == '-' ? 1 : 0), end);
    rest_.remove_prefix(end - rest_.begin());
    const size_t point = digits.find('.');
    return is_digit(digits[0]) && !(digits.size() > 1 && digits[0] == '0' && is_digit(digits[1])) &&
           (point == std::string_view::npos ||
            (point + 1 < digits.size() && is_digit(digits[point + 1])));
  }

  std::string_view rest_;
};

/// The length of the bare NaN or infinity that `text` starts with, or 0.
size_t non_finite_prefix(std::string_view text) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  for (const std::string_view word : {"NaN", "nan", "Infinity", "inf"}) {
    if (text.substr(sign).starts_with(word)) return sign + word.size();
  }
  return 0;
}

class Scanner {
 public:
  Scanner(std::string& text, int max_depth) : text_(text), max_depth_(max_depth) {}

  std::vector<LiftedNumbers> scan() {
    while (at_ < text_.size()) {
      const char c = text_[at_];
      if (c == '"') {
        pass_string();
      } else if (const size_t length = c == '-' || c >= 'I' ? non_finite_prefix(rest()) : 0) {
        replace(length, "null");
      } else {
        follow_nesting(c);
        ++at_;
      }
    }
    if (copied_ > 0) text_.swap(mended_.append(text_, copied_));
    return std::move(lifted_);
  }

 private:
  static constexpr int RESULT_DEPTH = 3;  // {"results": [{

  std::string_view rest() const { return std::string_view(text_).substr(at_); }

  void follow_nesting(char c) {
    if (c == ']' || c == '}') --depth_;
    if (c != '[' && c != '{') return;
    if (++depth_ > max_depth_) {
      throw std::invalid_argument(fmt::format("it nests deeper than the limit of {}", max_depth_));
    }
    if (depth_ != RESULT_DEPTH) return;
    in_result_ = in_results_ && c == '{';
    if (in_result_) lifted_.emplace_back();
  }

  void pass_string() {
    const size_t start = at_ + 1;
    for (at_ = start; at_ < text_.size() && text_[at_] != '"';) at_ += text_[at_] == '\\' ? 2 : 1;
    const std::string_view content = std::string_view(text_).substr(start, at_ - start);
    at_ = std::min(at_ + 1, text_.size());
    if (depth_ == 1) in_results_ = content == "results";
    if (depth_ != RESULT_DEPTH || !in_result_) return;
    if (content == "samples_us") lift(lifted_.back().samples_us);
    if (content == "metrics") lift(lifted_.back().metrics);
  }

  template <class Field>
  void lift(Field& field) {
    Cursor cursor(rest());
    if (!cursor.take(':')) return;
    field.clear();
    if (!cursor.read(field)) return field.clear();
    const std::string_view source = rest().substr(0, rest().size() - cursor.left());
    replace(source.size(), ":null" + std::string(std::ranges::count(source, '\n'), '\n') + " ");
  }

  void replace(size_t length, std::string_view replacement) {
    mended_.append(text_, copied_, at_ - copied_).append(replacement);
    copied_ = at_ += length;
  }

  std::string& text_;
  int max_depth_;
  size_t at_ = 0;
  int depth_ = 0;
  bool in_results_ = false;
  bool in_result_ = false;
  std::string mended_;  ///< What the text before `copied_` has become.
  size_t copied_ = 0;
  std::vector<LiftedNumbers> lifted_;
};

}  // namespace

std::vector<LiftedNumbers> scan_json(std::string& text, int max_depth) {
  return Scanner(text, max_depth).scan();
}

}  // namespace flbench
