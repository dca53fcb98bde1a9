// SPDX-License-Identifier: Apache-2.0
// A short way from Python to torch.ops.flbench. Going through torch.ops takes longer than a small
// kernel's launch, and that bounds eager decoding. python/flbench/ops/_direct.py is its other end.
//
// It takes only the usual call: plain tensors, plain Python values, and neither autocast nor a
// __torch_function__ mode. It hands that to the dispatcher, so autograd, the profiler and dispatch
// modes see it as ever. For any other call it returns None, and Python takes the long way.
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include "ops_spec/common/primitive.h"
#include "ops_spec/common/python_abi.h"

namespace flbench::spec {
namespace {

using Object = PythonAbi::Object;

/// Holds PyTorch's warnings until Python can be given them.
struct HeldWarnings final : c10::WarningHandler {
  void process(const c10::Warning& warning) override { messages.push_back(warning.msg()); }

  std::vector<std::string> messages;
};

class Entry {
 public:
  Entry(Object* tensor_type, Object* parameter_type)
      : tensor_type_(tensor_type), parameter_type_(parameter_type) {}

  const PythonAbi& python() const { return py_; }

  /// The arguments are the operator's name, and then every one of its schema's.
  Object* call(c10::ArrayRef<Object*> given) const {
    try {
      const auto* primitive =
          dynamic_cast<const Primitive*>(routing::find_operator(text(given[0])));
      Stack stack;
      if (primitive == nullptr || !is_usual_state() ||
          !convert(*primitive, given.slice(1), stack)) {
        py_.clear_error();
        py_.incref(py_.none);
        return py_.none;
      }
      if (!run(*primitive, stack)) return nullptr;
      return results(Args(stack).slice(0, stack.size() - primitive->declaration().saved_results));
    } catch (...) {
      py_.raise(std::current_exception());
      return nullptr;
    }
  }

 private:
  static bool is_usual_state() {
    return c10::impl::tls_local_dispatch_key_set().excluded_.isSupersetOf(
               c10::autocast_dispatch_keyset) &&
           !at::impl::torch_function_mode_enabled();
  }

  /// False if a warning has become an error.
  bool run(const Primitive& primitive, Stack& stack) const {
    HeldWarnings held;
    {
      const c10::WarningUtils::WarningHandlerGuard guard(&held);
      const auto relock =
          c10::make_scope_exit([&, state = py_.release_gil()] { py_.acquire_gil(state); });
      primitive.library_op().callBoxed(stack);
    }
    return std::ranges::all_of(held.messages, [&](const std::string& message) {
      return py_.warn(*py_.user_warning, message.c_str(), 1) == 0;
    });
  }

  Object* results(Args all) const {
    if (all.size() == 1) return py_.wrap_tensor(all[0].toTensor());
    Object* tuple = py_.new_tuple(std::ssize(all));
    for (ssize_t i = 0; i < std::ssize(all); ++i)
      py_.set_tuple_item(tuple, i, py_.wrap_tensor(all[i].toTensor()));
    return tuple;
  }

  bool convert(const Primitive& primitive, c10::ArrayRef<Object*> given, Stack& stack) const {
    const std::vector<c10::Argument>& arguments = primitive.library_op().schema().arguments();
    if (given.size() != arguments.size()) return false;
    stack.reserve(given.size());
    for (size_t i = 0; i < given.size(); ++i) {
      std::optional<c10::IValue> value = converted(given[i], *arguments[i].type());
      if (!value) return false;
      stack.push_back(*std::move(value));
    }
    return true;
  }

  std::optional<c10::IValue> converted(Object* value, const c10::Type& wanted) const {
    const Object* type = type_of(value);
    switch (wanted.kind()) {
      case c10::TypeKind::OptionalType:
        if (value == py_.none) return c10::IValue();
        return converted(value, *wanted.containedType(0));
      case c10::TypeKind::TensorType:
        return type == tensor_type_ || type == parameter_type_ ? tensor(value) : std::nullopt;
      case c10::TypeKind::BoolType:
        return type == py_.bool_type ? std::optional<c10::IValue>(value == py_.yes) : std::nullopt;
      case c10::TypeKind::IntType:
      case c10::TypeKind::NumberType:
        // Returned as it is, an empty optional would become an IValue of None.
        if (const std::optional<int64_t> number = integer(value)) return c10::IValue(*number);
        if (wanted.kind() == c10::TypeKind::IntType) return std::nullopt;
        [[fallthrough]];
      case c10::TypeKind::FloatType:
        if (type != py_.float_type) return std::nullopt;
        return py_.as_float(value);
      case c10::TypeKind::StringType:
        if (const std::string_view given = text(value); !given.empty()) return std::string(given);
        return std::nullopt;
      case c10::TypeKind::ListType:
        if (wanted.containedType(0)->kind() == c10::TypeKind::IntType) return integers(value);
        [[fallthrough]];
      default:
        return std::nullopt;
    }
  }

  const Object* type_of(Object* value) const {
    Object* type = py_.type_of(value);
    py_.decref(type);  // the value keeps it alive
    return type;
  }

  /// Empty for anything but a string.
  std::string_view text(Object* value) const {
    ssize_t size = 0;
    const char* bytes = type_of(value) == py_.str_type ? py_.as_text(value, &size) : nullptr;
    return bytes == nullptr ? "" : std::string_view(bytes, size);
  }

  std::optional<int64_t> integer(Object* value) const {
    if (type_of(value) != py_.int_type) return std::nullopt;
    int overflow = 0;
    const int64_t number = py_.as_int(value, &overflow);
    return overflow == 0 ? std::optional(number) : std::nullopt;
  }

  /// Of a tuple, which a torch.Size is.
  std::optional<c10::IValue> integers(Object* tuple) const {
    const ssize_t size = py_.tuple_size(tuple);
    if (size < 0) return std::nullopt;
    c10::List<int64_t> all;
    all.reserve(size);
    for (ssize_t i = 0; i < size; ++i) {
      const std::optional<int64_t> item = integer(py_.tuple_item(tuple, i));
      if (!item) return std::nullopt;
      all.push_back(*item);
    }
    return all;
  }

  std::optional<c10::IValue> tensor(Object* value) const {
    Object* address = py_.attribute(value, cdata_);
    if (address == nullptr) return std::nullopt;
    auto* impl = static_cast<c10::TensorImpl*>(py_.as_pointer(address));
    py_.decref(address);
    if (impl->is_nested() || impl->layout() != at::kStrided) return std::nullopt;
    return at::Tensor(
        c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
  }

  PythonAbi py_;
  Object* tensor_type_;
  Object* parameter_type_;
  Object* cdata_ = py_.new_name("_cdata");
};

const Entry* entry = nullptr;

}  // namespace

/// Returns the entry as a Python function. The caller holds the GIL.
extern "C" Object* flbench_python_entry(Object* tensor_type, Object* parameter_type) {
  entry = new Entry(tensor_type, parameter_type);
  static PythonAbi::Method method{"enter",
                                  [](Object* /*self*/, Object* const* arguments, ssize_t count) {
                                    return entry->call({arguments, static_cast<size_t>(count)});
                                  }};
  return entry->python().new_function(&method, nullptr, nullptr);
}

}  // namespace flbench::spec
