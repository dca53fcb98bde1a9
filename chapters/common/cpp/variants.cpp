// SPDX-License-Identifier: Apache-2.0
// The table of variants, and the adapter that puts a Technique in it.
#include <ATen/ops/empty_like.h>

#include "backends/device/backing_device.h"
#include "backends/routing/routes.h"
#include "chapters/common/cpp/definition.h"

namespace flbench::chapters {
namespace {

using Key = std::array<std::string, 3>;

std::map<Key, VariantFactory>& factories() {
  static std::map<Key, VariantFactory> all;
  return all;
}

TensorView view_of(const at::Tensor& tensor) {
  TensorView view{tensor.data_ptr(), tensor.scalar_type() == at::kFloat ? DType::F32 : DType::BF16,
                  static_cast<int32_t>(tensor.dim())};
  std::ranges::copy(tensor.sizes(), view.sizes);
  std::ranges::copy(tensor.strides(), view.strides);
  return view;
}

class KernelVariant final : public Variant {
 public:
  KernelVariant(std::unique_ptr<Technique> technique, const Problem& problem, c10::Device backing)
      : technique_(std::move(technique)), problem_(problem), backing_(backing) {}

  void prepare(const Tensors& inputs) override {
    if (!output_.defined()) {
      output_ = problem_.output ? problem_.output(inputs, backing_) : at::empty_like(inputs[0]);
    }
    output_.fill_(NAN);  // or an element that is never written could pass
    views_.clear();
    for (const at::Tensor& input : inputs) views_.push_back(view_of(input));
    views_.push_back(view_of(output_));
    technique_->prepare(call());
  }

  at::Tensor run(const Tensors& /*inputs*/) override {
    const KernelResult result = technique_->run(call());
    if (result.code == KernelResult::Declined) decline(result.text);
    if (result.code == KernelResult::Failed) throw std::runtime_error(result.text);
    name_ = result.text;
    return output_;
  }

  Facts facts(const Tensors& /*inputs*/) override { return technique_->facts(call()); }
  std::string kernel() const override { return name_; }

 private:
  KernelCall call() const {
    return {.inputs = views_.data(),
            .outputs = &views_.back(),
            .input_count = static_cast<int32_t>(views_.size() - 1),
            .output_count = 1,
            .stream = device::current_stream(backing_),
            .device = &device::device_info(backing_)};
  }

  std::unique_ptr<Technique> technique_;
  const Problem& problem_;
  c10::Device backing_;
  at::Tensor output_;
  std::vector<TensorView> views_;
  const char* name_ = "";
};

}  // namespace

bool add_variant(Place place, VariantFactory make) {
  factories()[{place.problem, place.platform, place.variant}] = std::move(make);
  return true;
}

bool add_technique(Place place, std::unique_ptr<Technique> (*make)()) {
  return add_variant(place, [make](const Problem& problem, c10::Device backing) {
    return std::make_unique<KernelVariant>(make(), problem, backing);
  });
}

std::unique_ptr<Variant> make_variant(const Problem& problem, const std::string& variant,
                                      c10::Device backing) {
  if (backing.is_cpu() && problem.cpu_shape == nullptr) decline(problem.why_not_on_cpu);
  for (const std::string_view platform : {device::platform_of(backing.type()), {EVERY_PLATFORM}}) {
    const auto found = factories().find({problem.name, std::string(platform), variant});
    if (found != factories().end()) return found->second(problem, backing);
  }
  decline("this chapter's kernels are for NVIDIA's cards");
}

void decline(const char* reason) {
  throw routing::Declined("the chapter", "this variant", reason);
}

Tensors run_optimized(const char* op, const spec::Stack& args) {
  return spec::primitive_named(op).run("optimized", args);
}

}  // namespace flbench::chapters
