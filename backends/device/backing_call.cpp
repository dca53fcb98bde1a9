// SPDX-License-Identifier: Apache-2.0
#include "backends/device/backing_call.h"

#include "backends/device/flagos.h"
#include "backends/device/generator.h"
#include "backends/device/guard.h"
#include "backends/device/storage.h"
#include "backends/device/unsupported.h"

namespace flbench::device {
namespace {

/// How far back to look for a tensor that was passed twice. Lists can hold thousands.
constexpr size_t REPEAT_WINDOW = 8;

/// Lists of sizes and dimensions are the common ones, and are told apart cheaply.
bool holds_tensors(const c10::IValue& list) {
  const c10::ArrayRef<c10::IValue> items = list.toListRef();
  return !items.empty() && (items[0].isTensor() || items[0].isNone() || items[0].isList());
}

/// Whether a result is the kernel's own new tensor, of which nobody else knows.
bool is_fresh(const at::Tensor& backing) {
  const c10::TensorImpl& impl = *backing.unsafeGetTensorImpl();
  return backing.use_count() == 1 && backing.weak_use_count() == 1 &&
         impl.autograd_meta() == nullptr && impl.allow_tensor_metadata_change() &&
         !impl.is_python_dispatch() && typeid(impl) == typeid(c10::TensorImpl) &&
         impl.pyobj_slot()->load_pyobj() == nullptr;
}

/// Replaces a list by a converted copy; the original may belong to the caller.
template <class Convert>
void convert_list(c10::IValue& value, Convert convert) {
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) {
    c10::IValue item = list.extract(i);
    convert(item);
    list.set(i, std::move(item));
  }
  value = list;
}

void check_dense(const at::Tensor& tensor, const c10::FunctionSchema& schema) {
  if (C10_LIKELY(tensor.key_set().has(c10::DispatchKey::Dense) && tensor.has_storage())) return;
  refuse_kind(schema.name(), tensor.key_set());
}

}  // namespace

BackingCall::BackingCall(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack)
    : schema_(schema), stack_(stack) {
  c10::IValue* value = stack.data() + stack.size() - schema.arguments().size();
  for (const c10::Argument& argument : schema.arguments()) {
    const c10::AliasInfo* alias = argument.alias_info();
    unwrap(*value++, alias != nullptr && alias->isWrite());
  }
}

void BackingCall::unwrap(c10::IValue& value, bool is_written) {
  if (value.isTensor()) {
    value = unwrap(std::move(value).toTensor(), is_written);
  } else if (value.isDevice() && value.toDevice().type() == FLAGOS) {
    value = to_backing(value.toDevice());
  } else if (value.isList() && holds_tensors(value)) {
    convert_list(value, [&](c10::IValue& item) { unwrap(item, is_written); });
  } else if (value.isStorage() && value.toStorage().device_type() == FLAGOS) {
    storages_.push_back({value.toStorage(), backing_storage(value.toStorage())});
    value = storages_.back().backing;
  } else if (value.isStream() && value.toStream().device_type() == FLAGOS) {
    value = to_backing(value.toStream());
  } else if (value.isGenerator()) {
    value = to_backing(value.toGenerator());
  }
}

at::Tensor BackingCall::unwrap(at::Tensor tensor, bool is_written) {
  if (!tensor.defined()) return tensor;
  if (!tensor.is_privateuseone()) {
    // A backing CPU's results look like these, and must not be mistaken for them.
    if (tensor.device().type() == backing_type()) twins_.push_back({tensor, tensor, false});
    return tensor;
  }
  // Kernels compare their arguments by identity, so a tensor passed twice gets one twin.
  for (size_t i = 0; i < std::min(twins_.size(), REPEAT_WINDOW); ++i) {
    if (!twins_[i].original.is_same(tensor)) continue;
    twins_[i].is_written |= is_written;
    return twins_[i].backing;
  }
  check_dense(tensor, schema_);
  at::Tensor backing = backing_view(tensor);
  twins_.push_back({std::move(tensor), backing, is_written});
  return backing;
}

void BackingCall::carry_back() {
  for (const StoragePair& pair : storages_) follow_backing(pair.flagos, pair.backing);
  for (const Twin& twin : twins_) {
    if (!twin.is_written) continue;
    c10::TensorImpl& original = *twin.original.unsafeGetTensorImpl();
    c10::TensorImpl& backing = *twin.backing.unsafeGetTensorImpl();
    const c10::Storage& storage = original.storage();
    if (storage.data_ptr().get_context() == backing.storage().unsafeGetStorageImpl()) {
      follow_backing(storage, backing.storage());
    } else if (backing.storage().data_ptr().get_context() != storage.unsafeGetStorageImpl()) {
      original.set_storage_keep_dtype(flagos_storage(backing.storage()));
    }
    if (original.sizes() != backing.sizes() || original.strides() != backing.strides() ||
        original.storage_offset() != backing.storage_offset()) {
      original.set_sizes_and_strides(backing.sizes(), backing.strides(), backing.storage_offset());
    }
    if (original.is_conj() != backing.is_conj()) original._set_conj(backing.is_conj());
    if (original.is_neg() != backing.is_neg()) original._set_neg(backing.is_neg());
    // Some kernels, foreach ones among them, tell autograd of a change themselves.
    if (!original.is_inference() && !backing.is_inference() &&
        backing.version_counter().current_version() != 0) {
      original.bump_version();
    }
  }
}

void BackingCall::wrap_results() {
  for (size_t i = stack_.size() - schema_.returns().size(); i < stack_.size(); ++i) wrap(stack_[i]);
}

void BackingCall::wrap(c10::IValue& value) {
  if (value.isTensor()) {
    value = wrap(std::move(value).toTensor());
  } else if (value.isList() && holds_tensors(value)) {
    convert_list(value, [&](c10::IValue& item) { wrap(item); });
  }
}

at::Tensor BackingCall::wrap(at::Tensor backing) {
  if (!backing.defined() || backing.device().type() != backing_type()) return backing;
  if (backing.use_count() > 1) {
    for (const Twin& twin : twins_) {
      if (twin.backing.is_same(backing)) return twin.original;
    }
  }
  check_dense(backing, schema_);
  c10::Storage storage = flagos_storage(backing.storage());
  if (!is_fresh(backing))
    return view_over(backing, std::move(storage), c10::DispatchKey::PrivateUse1);
  c10::TensorImpl& impl = *backing.unsafeGetTensorImpl();
  impl._change_backend_component_keys(storage.device());
  impl.set_storage_keep_dtype(std::move(storage));
  return backing;
}

c10::Storage BackingCall::flagos_storage(const c10::Storage& backing) {
  if (backing.use_count() == 1) return wrap_storage(backing);  // new, and shared with nothing
  for (const StoragePair& pair : storages_) {
    if (pair.backing.is_alias_of(backing)) return pair.flagos;
  }
  for (const Twin& twin : twins_) {
    if (twin.original.is_privateuseone() &&
        twin.original.storage().data_ptr().get_context() == backing.unsafeGetStorageImpl()) {
      return twin.original.storage();
    }
  }
  storages_.push_back({wrap_storage(backing), backing});
  return storages_.back().flagos;
}

void run_stock(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  op.redispatchBoxed(c10::DispatchKeySet(backing_key()), &stack);
}

void forward_to_backing(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  on_backing(op, *stack, [&] { run_stock(op, *stack); });
}

}  // namespace flbench::device
