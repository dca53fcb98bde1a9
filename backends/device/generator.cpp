// SPDX-License-Identifier: Apache-2.0
#include "backends/device/generator.h"

#include "backends/device/flagos.h"

namespace flbench::device {
namespace {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(at::Generator backing)
      : GeneratorImpl(to_flagos(backing.device()),
                      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        backing_(std::move(backing)) {}

  const at::Generator& backing() const { return backing_; }

  void set_current_seed(uint64_t seed) override { locked()->set_current_seed(seed); }
  uint64_t current_seed() const override { return locked()->current_seed(); }
  uint64_t seed() override { return locked()->seed(); }
  void set_offset(uint64_t offset) override { locked()->set_offset(offset); }
  uint64_t get_offset() const override { return locked()->get_offset(); }
  void set_state(const c10::TensorImpl& state) override { locked()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return locked()->get_state(); }

 private:
  /// Callers hold this generator's mutex, and kernels the backing device's.
  struct Locked {
    c10::GeneratorImpl* operator->() const { return backing; }

    c10::GeneratorImpl* backing;
    std::lock_guard<std::mutex> lock{backing->mutex_};
  };

  Locked locked() const { return {backing_.unsafeGetGeneratorImpl()}; }
  Generator* clone_impl() const override { return new Generator(at::Generator(locked()->clone())); }

  at::Generator backing_;
};

}  // namespace

at::Generator wrap_generator(at::Generator backing) {
  return at::make_generator<Generator>(std::move(backing));
}

at::Generator to_backing(const at::Generator& generator) {
  const auto* ours = dynamic_cast<const Generator*>(generator.unsafeGetGeneratorImpl());
  return ours != nullptr ? ours->backing() : generator;
}

}  // namespace flbench::device
