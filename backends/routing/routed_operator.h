// SPDX-License-Identifier: Apache-2.0
// An operator that has variants, as routes and the device see it. ops_spec implements these.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace c10 {
struct IValue;
}

namespace flbench::routing {

/// How a call arrived.
enum class EntryPoint {
  Library,  ///< torch.ops.flbench.*
  Aten,     ///< the ATen operator, on the flagos device
  AtenOut,  ///< its overload that writes to given tensors
};

/// The ATen operator with the same arguments and results; all empty if there is none.
struct AtenNames {
  std::string name;
  std::string out_overload;
  /// ATen builds it from other operators, so it has no backward of its own to route. It takes the
  /// same arguments, and has only the first result.
  bool is_composite = false;
};

class RoutedOperator {
 public:
  RoutedOperator(std::string name, AtenNames aten)
      : name_(std::move(name)), aten_(std::move(aten)) {}
  RoutedOperator(const RoutedOperator&) = delete;
  RoutedOperator& operator=(const RoutedOperator&) = delete;
  virtual ~RoutedOperator() = default;

  const std::string& name() const { return name_; }
  const AtenNames& aten() const { return aten_; }

  /// Runs a kernel from the table on the ATen call at the top of `stack`, which holds backing
  /// tensors, and replaces the arguments with the results. If it declines, returns false with the
  /// stack as it was.
  virtual bool try_aten_call(EntryPoint entry_point, std::string_view variant,
                             std::vector<c10::IValue>& stack) const = 0;

  /// The same for a composite, above autograd and on flagos tensors.
  virtual bool try_composite_call(std::string_view /*variant*/,
                                  std::vector<c10::IValue>& /*stack*/) const {
    return false;
  }

 private:
  std::string name_;
  AtenNames aten_;
};

/// `op` must live as long as the process.
void add_operator(const RoutedOperator& op);

/// By its own name or its ATen operator's; null if there is none.
const RoutedOperator* find_operator(std::string_view name);

/// For messages: "gelu, gelu_backward, ...".
std::string operator_names();

}  // namespace flbench::routing
