// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/lesson/lesson_benchmark.h"

#include <ATen/ops/empty_like.h>

#include <deque>

#include "backends/routing/routes.h"
#include "harness/check/output_check.h"
#include "harness/operators/input_tensor.h"

namespace flbench::chapters {
namespace {

class SharedInputs {
 public:
  SharedInputs(const Problem& problem, std::string shape, c10::Device host)
      : problem(problem), host(host), shape_(std::move(shape)) {}

  void refill(const harness::Inputs& inputs) {
    if (live.empty() || inputs.seed != inputs_.seed) {
      // Drawn while the last are alive, so that the addresses differ.
      live = draw_inputs(problem, shape_, host, host, inputs.seed);
      tensors_ = std::vector<harness::InputTensor>(live.begin(), live.end());
    }
    inputs_ = inputs.among_few();
    for (harness::InputTensor& tensor : tensors_) tensor.refill(inputs_);
  }

  const spec::Reference& reference() {
    for (const auto& [inputs, known] : references_) {
      if (inputs == inputs_) return known;
    }
    std::erase_if(references_, [&](const auto& entry) {
      return entry.first.seed != inputs_.seed || entry.first.edit != 0;
    });
    Tensors trusted;
    for (const harness::InputTensor& tensor : tensors_) trusted.push_back(tensor.trusted());
    return references_.emplace_back(inputs_, problem.reference(trusted, host)).second;
  }

  bool is_intact() const { return std::ranges::all_of(tensors_, &harness::InputTensor::is_intact); }

  spec::Work work() const {
    if (problem.work == nullptr) return {};
    return problem.work(draw_inputs(problem, shape_, host, at::kMeta, 0));
  }

  const Problem& problem;
  const c10::Device host;
  Tensors live;

 private:
  std::string shape_;
  std::vector<harness::InputTensor> tensors_;
  harness::Inputs inputs_;
  std::deque<std::pair<harness::Inputs, spec::Reference>> references_;
};

class LessonBenchmark final : public harness::Benchmark {
 public:
  LessonBenchmark(std::shared_ptr<SharedInputs> inputs, std::string name)
      : inputs_(std::move(inputs)), name_(std::move(name)) {}

  void setup() override { variant_ = make_variant(inputs_->problem, name_, inputs_->host); }

  harness::Config config() const override {
    spec::Work work = inputs_->work();
    work.flop_dtype = variant_->flop_dtype().value_or(work.flop_dtype);
    // Some capture a graph, and all load their kernels at the first call.
    return {.work = work, .compiles = !inputs_->host.is_cpu()};
  }

  void prepare(const harness::Inputs& inputs) override {
    output_.reset();
    inputs_->refill(inputs);
    variant_->prepare(inputs_->live);
  }

  void run() override { output_ = variant_->run(inputs_->live); }

  harness::Validation validate(harness::Extent extent) override {
    if (extent == harness::Extent::Everything && !inputs_->is_intact()) {
      return {"it changes its inputs"};
    }
    return harness::check_output(output_, variant_->held_to(inputs_->reference()), extent);
  }

  void teardown() override { variant_.reset(); }
  Tensors outputs() const override { return {output_}; }
  std::string kernel() const override { return variant_->kernel(); }

  std::vector<harness::CustomMetric> custom_metrics() const override {
    // Another variant may have drawn new tensors since this one's last call.
    variant_->prepare(inputs_->live);
    std::vector<harness::CustomMetric> all;
    for (const auto& [key, value] : variant_->facts(inputs_->live)) {
      all.push_back({key, value, metrics::infer_info(key)});
    }
    return all;
  }

 private:
  std::shared_ptr<SharedInputs> inputs_;
  std::string name_;
  std::unique_ptr<Variant> variant_;
  at::Tensor output_;
  routing::StrictRoute strict_{
      "optimized"};  ///< So that stock never passes for an operator of ours.
};

}  // namespace

at::Tensor Draw::in_host_memory(const at::Tensor& values, bool is_pinned) const {
  if (values.is_meta()) return values;
  return at::empty_like(values, values.options().device(at::kCPU).pinned_memory(is_pinned))
      .copy_(values);
}

Tensors draw_inputs(const Problem& problem, const std::string& shape, c10::Device host,
                    c10::Device place, uint32_t seed) {
  const spec::Problem parsed({{"shape", shape}, {"dtype", "f32"}, {"pass", "forward"}}, {});
  spec::InputMaker maker(parsed, place, seed);
  return problem.inputs({parsed.shape(), host, maker});
}

std::vector<std::unique_ptr<harness::Benchmark>> make_benchmarks(const Problem& problem,
                                                                 const std::string& shape,
                                                                 const harness::Words& variants,
                                                                 c10::Device host) {
  const auto inputs = std::make_shared<SharedInputs>(problem, shape, host);
  std::vector<std::unique_ptr<harness::Benchmark>> benchmarks;
  benchmarks.reserve(variants.size());
  for (const std::string& name : variants) {
    benchmarks.push_back(std::make_unique<LessonBenchmark>(inputs, name));
  }
  return benchmarks;
}

}  // namespace flbench::chapters
