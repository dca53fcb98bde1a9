// SPDX-License-Identifier: Apache-2.0
#include "runner/doctor/python_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "backends/platforms/platform.h"
#include "runner/processes/torch_location.h"
#include "runner/processes/worker_command.h"
#include "support/text.h"

namespace flbench::doctor {
namespace {

using Texts = std::vector<std::string>;
/// Whether a check holds, and what was found.
using Judgement = std::pair<bool, std::string>;

/// With 128 terms of unit size, fp32 errs by about 1e-5 and TF32 by about 1e-2.
constexpr double MATMUL_ERROR_LIMIT = 5e-4;
constexpr double SOFTMAX_ERROR_LIMIT = 1e-5;

Judgement judge_error(const Answer& answer, double limit) {
  if (!answer.error.empty()) return {false, answer.error};
  const double error = answer.value;
  return {error <= limit, fmt::format("{:.1e} from fp64 (limit {:.0e})", error, limit)};
}

Answer ask_one(const runner::Invocation& python, const std::string& question) {
  return probe(python, {question}).at(question);
}

/// The shell commands that would give the caller a worker's environment.
Texts commands_to_pin(const Manifest& platform) {
  runner::Invocation pinned;
  runner::pin_environment(pinned, platform);
  Texts commands;
  for (const auto& [name, value] : pinned.environment) {
    const std::string inherited = environment_value(name);
    if (inherited == value.value_or("")) continue;
    commands.push_back(value ? fmt::format("export {}={}", name, text::shell_command({*value}))
                             : "unset " + name);
  }
  return commands;
}

}  // namespace

PythonChecks::PythonChecks(const Manifest& platform, const std::string& python)
    : platform_(platform),
      pytorch_name_(platform.is_gpu() ? platform.discovery.pytorch : "PyTorch"),
      inherited_{{python}, {{"FLAGOS_ACCELERATOR", platform.name}}} {
  runner::use_package(inherited_, install_prefix());
  pinned_ = inherited_;
  runner::pin_environment(pinned_, platform);
  const EnvironmentCheck& check = platform.check;
  Texts questions = {"pytorch"};
  if (platform.is_gpu()) questions.emplace_back("gpus");
  if (check.cuda_available) questions.emplace_back("cuda_available");
  if (check.cuda_devices) questions.emplace_back("cuda_devices");
  if (check.flagos_devices) questions.emplace_back("flagos_devices");
  answers_ = probe(pinned_, questions);
  // Apart, since a package may want the PrivateUse1 slot that flagos has taken.
  questions.clear();
  if (check.triton_backend) questions.emplace_back("triton_backends");
  for (const std::string& name : check.require_imports) questions.push_back("module:" + name);
  answers_.merge(probe(pinned_, questions));
}

template <class Judge>
Finding PythonChecks::judged(const std::string& check, const std::string& question,
                             const std::string& fix, Judge judge) const {
  const Answer& answer = answers_.at(question);
  const auto [holds, found] =
      answer.error.empty() ? judge(answer.value) : Judgement(false, answer.error);
  return verdict(check, holds, found, fix);
}

Findings PythonChecks::pytorch() const {
  const std::string fix = fmt::format(
      "set FLBENCH_PYTHON to a Python with {}, or rebuild with `make PYTHON=...`", pytorch_name_);
  Findings findings = {judged("pytorch", "pytorch", fix, [&](const Json& torch) {
    const std::string version = torch.at("version");
    const std::string found = fmt::format("{} in {}", version, pinned_.words[0]);
    if (!std::filesystem::exists(shipped_folder() / "build.json")) return Judgement(true, found);
    const Json build = runner::build_record(install_prefix());
    if (runner::is_compatible(version, build)) return Judgement(true, found);
    return Judgement(false, found + ", and flbench was built against " + build.value("torch", ""));
  })};
  if (platform_.is_gpu()) findings.insert(findings.end(), {stock_kernels(), device()});
  return findings;
}

Finding PythonChecks::stock_kernels() const {
  const Answer& torch = answers_.at("pytorch");
  if (!torch.error.empty()) return {"stock_kernels", Finding::Skipped, "needs PyTorch"};
  const std::string version = torch.value.at("version");
  const std::string fix = fmt::format("install {}, and build flbench against it", pytorch_name_);
  const std::string need =
      fmt::format("forwarding to stock kernels needs {}'s libtorch", platform_.display_name);
  if (!torch.value.at("has_gpu_kernels")) {
    return verdict("stock_kernels", false,
                   fmt::format("PyTorch {} is a CPU build, and {}", version, need), fix);
  }
  // Only a warning, since a build from source has any tag, or none.
  const size_t plus = version.find('+');
  const bool is_vendors = plus == std::string::npos ||
                          version.substr(plus + 1).starts_with(platform_.discovery.pytorch_tag);
  return verdict("stock_kernels", is_vendors,
                 is_vendors
                     ? "PyTorch has GPU kernels"
                     : fmt::format("PyTorch {} looks like another vendor's, and {}", version, need),
                 fix, Finding::Warning);
}

Finding PythonChecks::device() const {
  const std::string fix =
      fmt::format("use the {} card and driver with {}, and check CUDA_VISIBLE_DEVICES",
                  platform_.display_name, pytorch_name_);
  return judged("device", "gpus", fix, [&](const Json& cards) {
    if (cards.empty()) return Judgement(false, "PyTorch sees no GPU");
    for (const Json& card : cards) {
      if (card.at("lanes") == platform_.lanes) continue;
      return Judgement(false, fmt::format("{} has {} lanes to a warp, and {}'s have {}",
                                          as_text(card.at("name")), as_text(card.at("lanes")),
                                          platform_.display_name, platform_.lanes));
    }
    return Judgement(
        true, fmt::format("{}, with {} lanes", as_text(cards[0].at("name")), platform_.lanes));
  });
}

Findings PythonChecks::environment() const {
  Findings findings;
  for (const Findings& some : {torch_location(), device_counts(), packages()}) {
    findings.insert(findings.end(), some.begin(), some.end());
  }
  return findings;
}

Findings PythonChecks::torch_location() const {
  const EnvironmentCheck& check = platform_.check;
  Findings findings;
  if (const auto& prefix = check.torch_version_prefix) {
    findings.push_back(
        judged("torch_version_prefix", "pytorch",
               fmt::format("install a PyTorch whose version starts with {}, and rebuild", *prefix),
               [&](const Json& torch) {
                 const std::string version = torch.at("version");
                 return Judgement(version.starts_with(*prefix), version);
               }));
  }
  // A path counts as it was imported and with its links resolved.
  const auto lies_in = [](const std::string& prefix, bool should) {
    return [&prefix, should](const Json& torch) {
      const Texts paths = torch.at("paths");
      const auto found = std::ranges::find_if(
          paths, [&](const std::string& path) { return path.starts_with(prefix); });
      return Judgement((found != paths.end()) == should, found != paths.end() ? *found : paths[0]);
    };
  };
  const auto python_that = [](std::string_view is, const std::string& prefix) {
    return fmt::format(
        "set FLBENCH_PYTHON to a Python whose PyTorch {} under {}, and check PYTHONPATH", is,
        prefix);
  };
  if (const auto& prefix = check.torch_path_prefix) {
    findings.push_back(
        judged("torch_path_prefix", "pytorch", python_that("is", *prefix), lies_in(*prefix, true)));
  }
  for (const std::string& prefix : check.torch_path_forbidden) {
    findings.push_back(judged("torch_path_forbidden", "pytorch", python_that("is not", prefix),
                              lies_in(prefix, false)));
  }
  return findings;
}

Findings PythonChecks::device_counts() const {
  const EnvironmentCheck& check = platform_.check;
  Findings findings;
  if (const auto& wanted = check.cuda_available) {
    findings.push_back(
        judged("cuda_available", "cuda_available",
               *wanted ? "install the card's driver, and a PyTorch built for the card"
                       : "hide the cards: export CUDA_VISIBLE_DEVICES=",
               [&](const Json& found) {
                 return Judgement(found == *wanted, "torch.cuda.is_available() is " + found.dump());
               }));
  }
  for (const auto& [name, bound] : {std::pair("cuda_devices", check.cuda_devices),
                                    std::pair("flagos_devices", check.flagos_devices)}) {
    if (!bound) continue;
    const DeviceCount wanted = *bound;
    const std::string amount =
        fmt::format("{} {}", wanted.is_exact ? "exactly" : "at least", wanted.count);
    const std::string fix = fmt::format(
        "fix any failure above, then make {} visible (CUDA_VISIBLE_DEVICES), or change the "
        "manifest",
        amount);
    findings.push_back(judged(name, name, fix, [&](const Json& found) {
      const int count = found;
      return Judgement(wanted.is_exact ? count == wanted.count : count >= wanted.count,
                       fmt::format("{}, where {} is wanted", count, amount));
    }));
  }
  return findings;
}

Findings PythonChecks::packages() const {
  Findings findings;
  if (const auto& wanted = platform_.check.triton_backend) {
    findings.push_back(
        judged("triton_backend", "triton_backends",
               fmt::format("install the vendor's Triton, which has the backend {}", *wanted),
               [&](const Json& found) {
                 const Texts names = found;
                 return Judgement(std::ranges::count(names, *wanted) > 0,
                                  fmt::format("Triton has {}", fmt::join(names, ", ")));
               }));
  }
  for (const std::string& name : platform_.check.require_imports) {
    findings.push_back(judged("require_imports", "module:" + name,
                              fmt::format("install a working {} into {}", name, pinned_.words[0]),
                              [&](const Json& version) {
                                const std::string text = version;
                                return Judgement(
                                    true, text.empty() ? name : fmt::format("{} {}", name, text));
                              }));
  }
  return findings;
}

Findings PythonChecks::precision() const {
  const std::string question = "matmul_error:" + platform_.host_device;
  const auto [holds, found] = judge_error(ask_one(pinned_, question), MATMUL_ERROR_LIMIT);
  Findings findings = {
      verdict("fp32_matmul", holds, found,
              "find what lowers the precision, such as a variable or a sitecustomize.py; "
              "pin a variable in the manifest's integration_environment")};
  const Texts commands = commands_to_pin(platform_);
  if (!holds || commands.empty()) return findings;
  const auto [also_holds, unpinned] =
      judge_error(ask_one(inherited_, question), MATMUL_ERROR_LIMIT);
  findings.push_back(
      verdict("fp32_matmul_unpinned", also_holds, unpinned,
              fmt::format("flbench's workers are pinned, and your own programs are not; run: {}",
                          fmt::join(commands, "; ")),
              Finding::Warning));
  return findings;
}

Finding PythonChecks::kernel() const {
  const auto [holds, found] =
      judge_error(ask_one(pinned_, "softmax_error:" + platform_.host_device), SOFTMAX_ERROR_LIMIT);
  return verdict("kernel", holds, "softmax: " + found,
                 fmt::format("rebuild on this machine, then run `flbench verify --platform {}`",
                             platform_.name));
}

}  // namespace flbench::doctor
