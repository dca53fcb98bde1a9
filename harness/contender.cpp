// SPDX-License-Identifier: Apache-2.0
#include "harness/contender.h"

#include <fmt/format.h>

#include "backends/routing/routes.h"

namespace flbench::harness {

std::string cause_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const std::string text =
      from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
  const bool is_memory = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
                         dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
                         text.find("can't allocate memory") != std::string::npos;
  return (is_memory ? "it ran out of memory: " : "") + text.substr(0, text.find('\n'));
}

void Contender::guarded(const char* phase, const std::function<void()>& step) {
  Testbed& testbed = lab_->testbed();
  const auto fail = [&](const std::string& cause) {
    if (!testbed.recover()) throw DeviceLost("it faulted the GPU: " + cause);
    if (is_ok()) result.reject(Status::Failed, cause);
  };
  lab_->on_variant(result.variant);
  testbed.push_range(fmt::format("{} {} {}", phase, result.of.benchmark, result.variant));
  try {
    step();
    testbed.synchronize();  // so that a fault is not blamed on the next variant
  } catch (const Cancelled&) {
    testbed.pop_range();
    throw;
  } catch (const routing::Declined& declined) {
    if (is_ok()) result.reject(Status::Skipped, "declined: " + declined.reason());
  } catch (const std::exception& error) {
    fail(cause_of(error));
  } catch (...) {
    fail("it threw something that is not an exception");
  }
  testbed.pop_range();
  lab_->on_variant("");
}

void Contender::attempt(const char* phase, const std::function<void()>& step) {
  if (is_ok()) guarded(phase, step);
}

void Contender::tear_down() {
  guarded("teardown", [&] { benchmark->teardown(); });
}

void Contender::convict(Status status, const std::string& reason, const Inputs& inputs) {
  result.reject(status, fmt::format("{}; seed {}", reason, inputs.seed));
  result.extra[protocol::FAILING_SEED] = inputs.seed;
}

std::vector<Contender> make_contenders(Lab& lab, const Case& of, const Words& variants) {
  return make_contenders(lab, family(of.benchmark), of, variants);
}

std::vector<Contender> make_contenders(Lab& lab, const Family& from, const Case& of,
                                       const Words& variants) {
  auto benchmarks = from.make(of.params, variants, lab.device());
  std::vector<Contender> contenders;
  contenders.reserve(variants.size());
  for (size_t i = 0; i < variants.size(); ++i) {
    contenders.emplace_back(lab, std::move(benchmarks[i]), Result{of, variants[i]});
  }
  return contenders;
}

}  // namespace flbench::harness
