// SPDX-License-Identifier: Apache-2.0
// A real call of an operator, as flbench.capture() and flbench.bench() see it. A spec's `case_of`
// turns it into the case that is most like it.
#pragma once

#include <initializer_list>
#include <optional>
#include <variant>

#include "ops_spec/common/problem.h"

namespace flbench::spec {

/// All of a tensor but its values.
struct TensorShape {
  int64_t dim() const { return std::ssize(sizes); }
  /// A negative dimension counts from the end.
  int64_t size(int64_t d) const { return sizes.at(d < 0 ? d + dim() : d); }
  int64_t stride(int64_t d) const { return strides.at(d < 0 ? d + dim() : d); }
  int64_t numel() const { return c10::multiply_integers(sizes); }
  /// Whether it is f32, f16 or bf16.
  bool has_case_dtype() const;
  /// The nearest choice of the option `layout`.
  std::string layout() const;

  std::vector<int64_t> sizes, strides;
  std::string dtype;  ///< As dtype_name() gives it.
  bool is_aligned = true;
  bool requires_grad = false;
};

/// The arguments have the names of the operator's schema or of the ATen operator's, forward or
/// backward. One that is None or was left out is absent. A dtype is its name, and a bool a number.
class RecordedCall {
 public:
  using Value =
      std::variant<double, std::string, std::vector<double>, TensorShape, std::vector<TensorShape>>;

  void add(std::string name, Value value) {
    arguments_.emplace_back(std::move(name), std::move(value));
  }

  /// Null if the argument is absent or is not a T.
  template <class T>
  const T* get(std::string_view name) const {
    return std::get_if<T>(find(name));
  }
  /// The first argument, if it is a T.
  template <class T>
  const T* first() const {
    return arguments_.empty() ? nullptr : std::get_if<T>(&arguments_[0].second);
  }
  /// The first of these that is there, or null.
  const TensorShape* tensor(std::initializer_list<std::string_view> names) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  double number(std::string_view name, double absent = 0) const;
  int64_t integer(std::string_view name, int64_t absent = 0) const;
  std::string text(std::string_view name, const std::string& absent) const;

 private:
  const Value* find(std::string_view name) const;

  std::vector<std::pair<std::string, Value>> arguments_;
};

inline const char* yes_or_no(bool holds) {
  return holds ? "yes" : "no";
}

/// The shape, dtype and layout of the first argument, or nothing if no case has its dtype.
std::optional<Params> case_of_first_tensor(const RecordedCall& call);

/// How many sequences `cu_seqlens` marks out; 0 without it.
int64_t packed_sequences(const RecordedCall& call);

}  // namespace flbench::spec
