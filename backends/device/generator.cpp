// SPDX-License-Identifier: Apache-2.0
#include "backends/device/generator.h"

#include "backends/device/flagos.h"

namespace flbench::device {
namespace {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(at::Generator host)
      : GeneratorImpl(to_flagos(host.device()), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        host_(std::move(host)) {}

  const at::Generator& host() const { return host_; }

  void set_current_seed(uint64_t seed) override { locked()->set_current_seed(seed); }
  uint64_t current_seed() const override { return locked()->current_seed(); }
  uint64_t seed() override { return locked()->seed(); }
  void set_offset(uint64_t offset) override { locked()->set_offset(offset); }
  uint64_t get_offset() const override { return locked()->get_offset(); }
  void set_state(const c10::TensorImpl& state) override { locked()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return locked()->get_state(); }

 private:
  /// Callers hold this generator's mutex, and kernels the host's.
  struct Locked {
    c10::GeneratorImpl* operator->() const { return host; }

    c10::GeneratorImpl* host;
    std::lock_guard<std::mutex> lock{host->mutex_};
  };

  Locked locked() const { return {host_.unsafeGetGeneratorImpl()}; }
  Generator* clone_impl() const override { return new Generator(at::Generator(locked()->clone())); }

  at::Generator host_;
};

}  // namespace

at::Generator wrap_generator(at::Generator host) {
  return at::make_generator<Generator>(std::move(host));
}

at::Generator to_host(const at::Generator& generator) {
  const auto* ours = dynamic_cast<const Generator*>(generator.unsafeGetGeneratorImpl());
  return ours != nullptr ? ours->host() : generator;
}

}  // namespace flbench::device
