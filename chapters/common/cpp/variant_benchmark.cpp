// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/cpp/variant_benchmark.h"

#include <ATen/ops/empty_like.h>

#include <deque>

#include "backends/routing/routes.h"
#include "harness/check/fixture.h"
#include "harness/check/output_check.h"

namespace flbench::chapters {
namespace {

Tensors tensors_of(const spec::Stack& arguments) {
  Tensors tensors;
  for (const c10::IValue& argument : arguments) tensors.push_back(argument.toTensor());
  return tensors;
}

class ChapterProblem final : public harness::Problem {
 public:
  ChapterProblem(const chapters::Problem& problem, std::string shape, c10::Device backing)
      : problem_(problem), backing_(backing), shape_(std::move(shape)) {}

  spec::Stack draw(uint32_t seed, const std::string& /*distribution*/) override {
    const Tensors tensors = draw_inputs(problem_, shape_, backing_, backing_, seed);
    return spec::Stack(tensors.begin(), tensors.end());  // NOLINT(*-braced-init-list)
  }

  harness::Role role(harness::Place place) const override {
    return {"its input " + std::to_string(place.argument)};
  }

  harness::Validation check(const harness::Arguments& arguments, const Tensors& outputs,
                            harness::Extent extent, const harness::Allowance& allowance) override {
    return harness::check_output(outputs[0], allowance.widen(reference(arguments)), extent);
  }

  spec::Work work() const override {
    if (problem_.work == nullptr) return {};
    return problem_.work(draw_inputs(problem_, shape_, backing_, at::kMeta, 0));
  }

 private:
  const spec::Reference& reference(const harness::Arguments& arguments) {
    const harness::Inputs name = arguments.inputs.value_or(harness::Inputs());
    for (const auto& [inputs, known] : references_) {
      if (inputs == name) return known;
    }
    std::erase_if(references_, [&](const auto& entry) {
      return entry.first.seed != name.seed || entry.first.edit != 0;
    });
    return references_
        .emplace_back(name, problem_.reference(tensors_of(arguments.trusted()), backing_))
        .second;
  }

  const chapters::Problem& problem_;
  c10::Device backing_;
  std::string shape_;
  std::deque<std::pair<harness::Inputs, spec::Reference>> references_;
};

class VariantBenchmark final : public harness::FixtureBenchmark {
 public:
  VariantBenchmark(std::shared_ptr<harness::Fixture> fixture, const Problem& problem,
                   std::string name, c10::Device backing)
      : FixtureBenchmark(std::move(fixture)),
        problem_(problem),
        name_(std::move(name)),
        backing_(backing) {}

  void setup() override { variant_ = make_variant(problem_, name_, backing_); }

  harness::Config config() const override {
    harness::Config config = FixtureBenchmark::config();
    config.work.flop_dtype = variant_->flop_dtype().value_or(config.work.flop_dtype);
    // Some capture a graph, and all load their kernels at the first call.
    config.compiles = !backing_.is_cpu();
    return config;
  }

  void prepare(const harness::Inputs& inputs) override {
    output_.reset();
    fixture().refill(inputs);
    inputs_ = tensors_of(fixture().arguments().live);
    variant_->prepare(inputs_);
  }

  void run() override { output_ = variant_->run(inputs_); }

  harness::Validation validate(harness::Extent extent) override {
    return fixture().validate({output_}, extent,
                              {.widen = std::bind_front(&Variant::held_to, variant_.get())});
  }

  void teardown() override { variant_.reset(); }
  Tensors outputs() const override { return {output_}; }
  std::string kernel() const override { return variant_->kernel(); }

  std::vector<harness::CustomMetric> custom_metrics() const override {
    std::vector<harness::CustomMetric> all;
    for (const auto& [key, value] : variant_->facts(inputs_)) {
      all.push_back({key, value, metrics::infer_info(key)});
    }
    return all;
  }

 private:
  const Problem& problem_;
  std::string name_;
  c10::Device backing_;
  Tensors inputs_;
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

Tensors draw_inputs(const Problem& problem, const std::string& shape, c10::Device backing,
                    c10::Device place, uint32_t seed) {
  const spec::Problem parsed({{"shape", shape}, {"dtype", "f32"}, {"pass", "forward"}}, {});
  spec::InputMaker maker(parsed, place, seed);
  return problem.inputs({parsed.shape(), backing, maker});
}

std::vector<std::unique_ptr<harness::Benchmark>> make_benchmarks(const Problem& problem,
                                                                 const std::string& shape,
                                                                 const harness::Words& variants,
                                                                 c10::Device backing) {
  const auto fixture =
      std::make_shared<harness::Fixture>(std::make_unique<ChapterProblem>(problem, shape, backing));
  std::vector<std::unique_ptr<harness::Benchmark>> benchmarks;
  benchmarks.reserve(variants.size());
  for (const std::string& name : variants) {
    benchmarks.push_back(std::make_unique<VariantBenchmark>(fixture, problem, name, backing));
  }
  return benchmarks;
}

}  // namespace flbench::chapters
