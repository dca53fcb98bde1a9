// SPDX-License-Identifier: Apache-2.0
#include "harness/python/bridge.h"

#include <torch/library.h>

#include <utility>

#include "backends/routing/routes.h"
#include "harness/variant.h"

namespace flbench::harness::python {
namespace {

/// Never destroyed, since Python may be gone by the time that its tensors would be freed.
struct Link {
  Callback callback = nullptr;
  int64_t last_handle = 0;
  spec::Stack to_python;
  spec::Tensors from_python;
};

Link& link() {
  static auto& instance = *new Link;
  return instance;
}

void take(const c10::OperatorHandle& /*op*/, spec::Stack* stack) {
  c10::impl::GenericList values(c10::AnyType::get());
  for (c10::IValue& value : std::exchange(link().to_python, {})) values.push_back(std::move(value));
  stack->emplace_back(std::move(values));
}

void give(const c10::OperatorHandle& /*op*/, spec::Stack* stack) {
  const c10::IValue tensors = torch::jit::pop(*stack);
  for (const c10::IValue& item : tensors.toListRef()) {
    link().from_python.push_back(spec::tensor_or_none(item));
  }
}

void take_step(Step step, int64_t handle) {
  Reply reply;
  link().callback(step, handle, &reply);
  if (reply.status == Reply::Done) return;
  link().from_python.clear();
  const char* text = reply.text.data();
  if (reply.status == Reply::Declined) throw routing::Declined("the operator", "Python", text);
  if (reply.status == Reply::Refused) throw std::invalid_argument(text);
  if (reply.status == Reply::Failed) throw std::runtime_error(text);
  throw Cancelled();
}

}  // namespace

void connect(Callback callback) {
  if (std::exchange(link().callback, callback) != nullptr) return;
  auto& library =
      *new torch::Library(torch::Library::DEF, "flbench_harness", std::nullopt, __FILE__, __LINE__);
  library.def("take() -> Any", torch::CppFunction::makeFromBoxedFunction<&take>());
  library.def("give(Tensor?[] tensors) -> ()", torch::CppFunction::makeFromBoxedFunction<&give>());
}

spec::Tensors take_given() {
  return std::exchange(link().from_python, {});
}

Remote::Remote(const Json& description) : handle_(++link().last_handle) {
  ask(Step::Open, {description.dump()});
}

Remote::~Remote() {
  Reply ignored;
  link().callback(Step::Close, handle_, &ignored);
}

spec::Tensors Remote::ask(Step step, spec::Stack values) const {
  link().to_python = std::move(values);
  take_step(step, handle_);
  return take_given();
}

Json Remote::tell(const Json& message) const {
  const at::Tensor bytes = ask(Step::Message, {message.dump()})[0];
  const uint8_t* first = bytes.const_data_ptr<uint8_t>();
  return Json::parse(first, first + bytes.numel());
}

void Remote::run() const {
  take_step(Step::Run, handle_);
}

}  // namespace flbench::harness::python
