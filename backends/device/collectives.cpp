// SPDX-License-Identifier: Apache-2.0
// torch.distributed on flagos. Each collective runs on the process group's backend for the backing
// device, Gloo or NCCL, with no copy; what it hands back later is made flagos's again.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Exception.h>

#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "backends/device/backing_call.h"
#include "backends/device/flagos.h"
#include "backends/device/registration.h"
#include "backends/device/storage.h"

namespace flbench::device {
namespace {

using c10::ivalue::Future;

/// The flagos tensors of one collective.
class Operands {
 public:
  explicit Operands(c10::ArrayRef<c10::IValue> args) { collect(args); }

  /// The caller's own tensor, where `backing` is its twin.
  at::Tensor to_flagos(const at::Tensor& backing) const {
    if (!backing.defined() || backing.device().type() != backing_type()) return backing;
    const auto found = std::ranges::find_if(tensors_, [&](const at::Tensor& mine) {
      return backing_storage_of(mine.storage().data_ptr()) ==
                 backing.storage().unsafeGetStorageImpl() &&
             mine.storage_offset() == backing.storage_offset() && mine.sizes() == backing.sizes() &&
             mine.strides() == backing.strides() && mine.dtype() == backing.dtype();
    });
    return found != tensors_.end() ? *found : flagos_view(backing);
  }

  std::vector<at::Tensor> to_flagos(std::vector<at::Tensor> on_backing) const {
    for (at::Tensor& backing : on_backing) backing = to_flagos(backing);
    return on_backing;
  }

 private:
  void collect(c10::ArrayRef<c10::IValue> values) {
    for (const c10::IValue& value : values) {
      if (value.isList()) collect(value.toListRef());
      if (value.isTensor() && value.toTensor().is_privateuseone()) {
        tensors_.push_back(value.toTensor());
      }
    }
  }

  std::vector<at::Tensor> tensors_;
};

class Work final : public c10d::Work {
 public:
  Work(c10::intrusive_ptr<c10d::Work> backing, Operands operands)
      : c10d::Work(-1, backing->retrieveOpType()),
        backing_(std::move(backing)),
        operands_(std::move(operands)) {}

  bool isCompleted() override { return backing_->isCompleted(); }
  bool isSuccess() const override { return backing_->isSuccess(); }
  std::exception_ptr exception() const override { return backing_->exception(); }
  int sourceRank() const override { return backing_->sourceRank(); }
  void synchronize() override { backing_->synchronize(); }
  bool wait(std::chrono::milliseconds timeout) override { return backing_->wait(timeout); }
  void blockCurrentStream() override { backing_->blockCurrentStream(); }
  void abort() override { backing_->abort(); }
  c10::intrusive_ptr<Future> getFutureResult() override { return backing_->getFutureResult(); }
  float getDuration() const override { return backing_->getDuration(); }
  uint64_t getSequencenumber() const override { return backing_->getSequencenumber(); }
  std::vector<at::Tensor> result() override { return operands_.to_flagos(backing_->result()); }

  /// A future orders streams for the devices that it names, and refuses tensors of any other.
  c10::intrusive_ptr<Future> getFuture() override {
    const c10::intrusive_ptr<Future> backing = backing_->getFuture();
    std::vector<c10::Device> devices = backing->devices();
    for (c10::Device& device : devices) device = to_flagos(device);
    auto ours = c10::make_intrusive<Future>(backing->elementType(), std::move(devices));
    backing->addCallback([ours, operands = operands_](Future& done) {
      if (done.hasError()) return ours->setError(done.exception_ptr());
      const c10::IValue& value = done.constValue();
      if (value.isTensor()) return ours->markCompleted(operands.to_flagos(value.toTensor()));
      ours->markCompleted(value.isTensorList() ? operands.to_flagos(value.toTensorVector())
                                               : value);
    });
    return ours;
  }

 private:
  c10::intrusive_ptr<c10d::Work> backing_;
  Operands operands_;
};

/// Every collective's last result is its Work, which is null if there is nothing to wait for.
void forward_collective(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Operands operands(torch::jit::last(*stack, op.schema().arguments().size()));
  forward_to_backing(op, stack);
  if (auto backing = stack->back().toCustomClass<c10d::Work>()) {
    stack->back() = c10::intrusive_ptr<c10d::Work>(
        c10::make_intrusive<Work>(std::move(backing), std::move(operands)));
  }
}

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void register_collectives() {
  c10d::TimerRegistry()->Register(FLAGOS, [](c10::Device device) {  // for DDP's statistics
    return c10d::TimerRegistry()->Create(backing_type(), to_backing(device));
  });
  // PyTorch's own kernels would hand flagos tensors to a backend. It warns when they are replaced.
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  torch::Library& library = permanent_library("c10d");
  for_each_operator("c10d::", [&](const c10::OperatorHandle& op, std::string_view /*name*/) {
    if (!op.hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) return;
    library.impl(c10::toString(op.operator_name()).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<&forward_collective>());
  });
}

}  // namespace flbench::device
