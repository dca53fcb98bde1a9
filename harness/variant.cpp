// SPDX-License-Identifier: Apache-2.0
#include "harness/variant.h"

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

void Variant::guarded(const char* phase, const std::function<void()>& step) {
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
    lab_->switches().restore();
    testbed.pop_range();
    throw;
  } catch (const BadProblem&) {
    testbed.pop_range();
    throw;
  } catch (const routing::Declined& declined) {
    if (is_ok()) result.reject(Status::Skipped, "declined: " + declined.reason());
  } catch (const std::exception& error) {
    fail(cause_of(error));
  } catch (...) {
    fail("it threw something that is not an exception");
  }
  check_switches();
  testbed.pop_range();
  lab_->on_variant("");
}

void Variant::attempt(const char* phase, const std::function<void()>& step) {
  if (is_ok()) guarded(phase, step);
}

void Variant::tear_down() {
  guarded("teardown", [&] { benchmark->teardown(); });
}

void Variant::convict(Status status, const std::string& reason) {
  result.reject(status, fmt::format("{}; seed {}", reason, lab_->settings().seed));
  result.extra[protocol::FAILING_SEED] = lab_->settings().seed;
}

bool Variant::check_switches() {
  const std::string changed = lab_->switches().restore();
  if (changed.empty()) return true;
  if (!is_failure(result.status)) {
    result.reject(Status::Invalid, fmt::format("it changes a global switch, which its peers share: "
                                               "{}; leave that as it finds it",
                                               changed));
  }
  return false;
}

Validation Variant::call_untimed(const Inputs& inputs) {
  benchmark->prepare(inputs);
  benchmark->run();
  lab_->testbed().synchronize();
  check_switches();
  return benchmark->validate(Extent::Everything);
}

std::vector<Variant> make_variants(Lab& lab, const Case& of, const Words& names) {
  return make_variants(lab, suite(of.benchmark), of, names);
}

std::vector<Variant> make_variants(Lab& lab, const Suite& from, const Case& of,
                                   const Words& names) {
  auto benchmarks = from.make(of.params, names, lab.device());
  std::vector<Variant> variants;
  variants.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    variants.emplace_back(lab, std::move(benchmarks[i]), Result{of, names[i]});
  }
  return variants;
}

}  // namespace flbench::harness
