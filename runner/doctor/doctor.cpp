// SPDX-License-Identifier: Apache-2.0
#include "runner/doctor/doctor.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/platforms/platform.h"
#include "runner/doctor/installation.h"
#include "runner/doctor/python_checks.h"
#include "runner/processes/torch_location.h"
#include "runner/processes/worker.h"
#include "runner/processes/worker_command.h"

namespace flbench::doctor {
namespace {

bool has_failed(const Findings& findings, std::initializer_list<std::string_view> checks) {
  return std::ranges::any_of(findings, [&](const Finding& finding) {
    return finding.status == Finding::Failed && std::ranges::count(checks, finding.check) > 0;
  });
}

/// A worker loads the routing conf, registers the device and opens the card.
Finding check_worker(const Manifest& platform) {
  const protocol::Settings settings{.platform = platform.name};
  try {
    runner::Invocation command = runner::worker_command(settings, install_prefix());
    runner::pin_environment(command, platform);
    const runner::Worker worker(settings, command);
    const Json& found = worker.environment();
    return {"worker", Finding::Ok,
            fmt::format("starts on {}; capabilities: {}", as_text(found.at("device")),
                        as_text(found.at("capabilities")))};
  } catch (const std::invalid_argument& error) {
    const std::string_view message = error.what();
    const size_t split = std::min(message.rfind("; "), message.size());
    const std::string_view next_step = message.substr(std::min(split + 2, message.size()));
    return verdict("worker", false, std::string(message.substr(0, split)),
                   next_step.empty() ? "rebuild with `make`" : std::string(next_step));
  }
}

}  // namespace

Manifest manifest_to_check(const std::string& platform, const std::filesystem::path& file) {
  if (file.empty()) return likely_platform(platform);
  Manifest manifest = read_manifest(file);
  const bool is_shipped = std::ranges::count(platform_names(), manifest.name) > 0;
  const bool is_auto = platform == AUTO_PLATFORM;
  if (!is_auto || is_shipped || manifest.host_device.empty()) {
    manifest =
        read_manifest(file, likely_platform(is_auto && is_shipped ? manifest.name : platform));
  }
  check_complete(manifest);
  return manifest;
}

Findings examine(const Manifest& platform) {
  Findings findings = check_installation(platform);
  const auto add = [&](const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
  };
  PythonChecks python(platform, runner::chosen_python(install_prefix()));
  add(python.pytorch());
  add(python.environment());
  if (has_failed(findings, {"driver", "pytorch", "stock_kernels", "device"})) {
    findings.push_back({"fp32_matmul", Finding::Skipped, "needs the device"});
  } else {
    add(python.precision());
  }
  if (has_failed(findings, {"driver", "build", "pytorch", "stock_kernels", "device"})) {
    for (const char* check : {"worker", "kernel"}) {
      findings.push_back({check, Finding::Skipped, "needs the device, and a build for it"});
    }
  } else {
    add({check_worker(platform), python.kernel()});
  }
  return findings;
}

}  // namespace flbench::doctor
