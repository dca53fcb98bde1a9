// SPDX-License-Identifier: Apache-2.0
// A chapter's cases: each of its problems, at the usual shape or at those that were chosen.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "chapters/common/cpp/variant_benchmark.h"

namespace flbench::chapters {
namespace {

using harness::ParamLists;
using harness::Words;

const char* usual_shape(const Problem& problem, c10::Device backing) {
  return backing.is_cpu() && problem.cpu_shape != nullptr ? problem.cpu_shape : problem.gpu_shape;
}

/// In the one spelling that identifies the case.
std::string checked_shape(const std::string& shape, std::string_view like) {
  const spec::Problem parsed({{"shape", shape}, {"dtype", "f32"}, {"pass", "forward"}}, {});
  const auto is_size = [](int64_t size) { return size > 0 && size <= INT32_MAX; };
  if (std::ssize(parsed.shape()) == 1 + std::ranges::count(like, 'x') &&
      std::ranges::all_of(parsed.shape(), is_size)) {
    return parsed.params().at("shape");
  }
  throw std::invalid_argument(fmt::format(
      "this chapter cannot take the shape {}; give one like {}, with sizes from 1 to {}", shape,
      like, INT32_MAX));
}

class ChapterSuite final : public harness::Suite {
 public:
  explicit ChapterSuite(Definition definition) : definition_(std::move(definition)) {}

  std::string summary() const override { return definition_.summary; }
  Words variants(c10::Device /*backing*/) const override {
    return {definition_.variants.begin(), definition_.variants.end()};
  }

  ParamLists params(c10::Device backing) const override {
    ParamLists lists;
    for (const Problem& problem : definition_.problems) {
      if (definition_.problems.size() > 1) lists["problem"].emplace_back(problem.name);
      const char* shape = usual_shape(problem, backing);
      if (std::ranges::count(lists["shape"], shape) == 0) lists["shape"].emplace_back(shape);
    }
    return lists;
  }

  std::vector<Params> cases(const ParamLists& chosen, c10::Device backing,
                            bool /*to_verify*/) const override {
    std::vector<Params> all;
    for (const std::string& name : chosen.contains("problem") ? chosen.at("problem") : names()) {
      const char* usual = usual_shape(named(name), backing);
      for (const std::string& shape :
           chosen.contains("shape") ? chosen.at("shape") : Words{usual}) {
        Params params = {{"shape", checked_shape(shape, usual)}};
        if (definition_.problems.size() > 1) params["problem"] = name;
        if (std::ranges::count(all, params) == 0) all.push_back(std::move(params));
      }
    }
    backing_ = backing;
    return all;
  }

  /// Mostly the fp64 references, of which four are kept.
  double bytes_needed(const Params& params, size_t /*variants*/) const override {
    const Problem& problem = problem_of(params);
    if (backing_.is_cpu() && problem.cpu_shape == nullptr) return 0;
    constexpr double BYTES_PER_ELEMENT = 64;
    const Tensors inputs = draw_inputs(problem, params.at("shape"), backing_, at::kMeta, 0);
    double elements = 0;
    for (const at::Tensor& input : inputs) elements += static_cast<double>(input.numel());
    return BYTES_PER_ELEMENT * elements;
  }

  std::vector<std::unique_ptr<harness::Benchmark>> make(const Params& params, const Words& variants,
                                                        c10::Device backing) const override {
    return make_benchmarks(problem_of(params), params.at("shape"), variants, backing);
  }

 private:
  Words names() const {
    Words all;
    for (const Problem& problem : definition_.problems) all.emplace_back(problem.name);
    return all;
  }

  const Problem& named(const std::string& name) const {
    for (const Problem& problem : definition_.problems) {
      if (name == problem.name) return problem;
    }
    throw std::invalid_argument(fmt::format("{} has no problem '{}'; use {}", definition_.name,
                                            name, fmt::join(names(), " or ")));
  }

  const Problem& problem_of(const Params& params) const {
    return params.contains("problem") ? named(params.at("problem")) : definition_.problems[0];
  }

  Definition definition_;
  mutable c10::Device backing_ = at::kCPU;  ///< That of the cases whose memory is then asked for.
};

}  // namespace

bool define_chapter(Definition definition) {
  const std::string name = definition.name;
  harness::set_usual_timer(name, definition.timer);
  harness::set_suite(name, std::make_unique<ChapterSuite>(std::move(definition)));
  return true;
}

}  // namespace flbench::chapters
