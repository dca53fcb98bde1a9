// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/kernel_table.h"

#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

#include "backends/routing/families.h"
#include "backends/routing/routed_operator.h"

namespace flbench::routing {
namespace {

struct Entry {
  const KernelInfo* kernel;
  std::string variant;
  bool is_renamed;
};

struct Table {
  std::mutex mutex;
  std::multimap<std::string_view, Entry> by_op;
  std::string refusal;  ///< Registration runs in static initializers, so it cannot throw.
  /// While load_kernels() opens a library, its kernels wait here for their names.
  std::optional<std::vector<const KernelInfo*>> waiting;
  /// A library registers only the first time that it is opened.
  std::map<void*, std::vector<const KernelInfo*>> by_library;
};

Table& table() {
  static auto& instance = *new Table;
  return instance;
}

bool add(Table& kernels, const Entry& entry) {
  const KernelInfo& info = *entry.kernel;
  bool taken = entry.variant == STOCK || entry.variant == AUTO;
  for (auto [it, end] = kernels.by_op.equal_range(info.op); it != end; ++it) {
    const KernelInfo& other = *it->second.kernel;
    taken |= std::string_view(other.platform) == info.platform &&
             it->second.variant == entry.variant && other.needs == info.needs;
  }
  if (taken) {
    kernels.refusal = fmt::format("{} already has a variant '{}' on {}; choose another name",
                                  info.op, entry.variant, info.platform);
  } else {
    kernels.by_op.emplace(info.op, entry);
  }
  return !taken;
}

std::invalid_argument cannot_load(const std::string& what, std::string_view cause) {
  return std::invalid_argument(fmt::format("cannot load {}: {}", what, cause));
}

void* open_library(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  if (library != nullptr) return library;
  throw cannot_load(
      fmt::format("plugin '{}'", path),
      fmt::format("{}; give a shared library built against flbench/kernel.h", dlerror()));
}

/// Removes the kernels of unknown operators. Throws if there were any, or if one was refused.
void settle(Table& kernels, const std::string& what) {
  for (auto it = kernels.by_op.begin(); it != kernels.by_op.end();) {
    const std::string_view name = it->first.substr(0, it->first.find(PART_SEPARATOR));
    const RoutedOperator* op = find_operator(name);
    if (op != nullptr && op->name() == name) {
      ++it;
      continue;
    }
    kernels.refusal = unbuilt_reason(name).value_or(
        fmt::format("unknown operator '{}'; use one of {}", it->first, operator_names()));
    it = kernels.by_op.erase(it);
  }
  if (!kernels.refusal.empty()) throw cannot_load(what, std::exchange(kernels.refusal, ""));
}

std::vector<const KernelInfo*> kernels_in(const std::string& path) {
  const auto exchange_waiting = [](std::optional<std::vector<const KernelInfo*>> next) {
    const std::lock_guard lock(table().mutex);
    return std::exchange(table().waiting, std::move(next));
  };
  exchange_waiting(std::vector<const KernelInfo*>());
  const auto stop_waiting = c10::make_scope_exit([&] { exchange_waiting(std::nullopt); });
  void* library = open_library(path);
  const std::lock_guard lock(table().mutex);
  return table().by_library.try_emplace(library, *table().waiting).first->second;
}

}  // namespace

const KernelInfo* find_kernel(std::string_view op, std::string_view platform,
                              std::string_view variant, uint64_t capabilities) {
  const std::lock_guard lock(table().mutex);
  const KernelInfo* best = nullptr;
  for (auto [it, end] = table().by_op.equal_range(op); it != end; ++it) {
    const KernelInfo* kernel = it->second.kernel;
    if ((kernel->needs & ~capabilities) != 0) continue;
    if (it->second.variant != variant || kernel->platform != platform) continue;
    if (best == nullptr || std::popcount(kernel->needs) > std::popcount(best->needs)) best = kernel;
  }
  return best;
}

std::vector<std::string> variants_of(std::string_view op, std::string_view platform) {
  const std::lock_guard lock(table().mutex);
  std::vector<std::string> names;
  for (const auto& [name, entry] : table().by_op) {
    if ((op.empty() || name == op) && (platform.empty() || entry.kernel->platform == platform) &&
        !is_configuration(entry.variant) &&
        std::find(names.begin(), names.end(), entry.variant) == names.end()) {
      names.push_back(entry.variant);
    }
  }
  std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
    return std::tuple(a != BASELINE, a != OPTIMIZED, a) <
           std::tuple(b != BASELINE, b != OPTIMIZED, b);
  });
  names.emplace_back(STOCK);
  return names;
}

std::vector<std::string> configurations_of(std::string_view op, std::string_view platform,
                                           uint64_t capabilities) {
  const std::lock_guard lock(table().mutex);
  std::vector<std::string> names;
  for (auto [it, end] = table().by_op.equal_range(op); it != end; ++it) {
    const auto& [kernel, variant, is_renamed] = it->second;
    if (is_configuration(variant) && kernel->platform == platform &&
        (kernel->needs & ~capabilities) == 0)
      names.push_back(variant);
  }
  std::ranges::sort(names);
  return names;
}

bool has_variant(std::string_view op, std::string_view variant) {
  if (variant == STOCK || variant == AUTO) return true;
  const std::lock_guard lock(table().mutex);
  const auto& all = table().by_op;
  const auto [first, last] = op.empty() ? std::pair(all.begin(), all.end()) : all.equal_range(op);
  return std::any_of(first, last, [&](const auto& item) { return item.second.variant == variant; });
}

void load_plugin(const std::string& path) {
  open_library(path);
  const std::lock_guard lock(table().mutex);
  settle(table(), fmt::format("plugin '{}'", path));
}

std::vector<std::string> load_kernels(const std::string& path, const std::string& name) {
  const std::vector<const KernelInfo*> kernels = kernels_in(path);
  const bool has_several = std::ranges::any_of(kernels, [&](const KernelInfo* kernel) {
    return std::string_view(kernel->variant) != kernels[0]->variant;
  });
  const auto name_of = [&](const KernelInfo* kernel) {
    return has_several ? fmt::format("{}.{}", name, kernel->variant) : name;
  };
  std::vector<std::string> names;
  for (const KernelInfo* kernel : kernels) {
    if (std::ranges::count(names, name_of(kernel)) == 0) names.push_back(name_of(kernel));
  }
  const std::string what = fmt::format("kernel '{}'", name);
  const std::lock_guard lock(table().mutex);
  std::erase_if(table().by_op, [&](const auto& item) {
    return item.second.is_renamed && std::ranges::count(names, item.second.variant) > 0;
  });
  for (const KernelInfo* kernel : kernels) add(table(), {kernel, name_of(kernel), true});
  settle(table(), what);
  if (names.empty()) {
    throw cannot_load(
        what, "it registers no kernel; add FLBENCH_KERNEL, or load a benchmark as a plugin");
  }
  return names;
}

}  // namespace flbench::routing

extern "C" int flbench_register_kernel(const flbench::KernelInfo* info) noexcept {
  auto& kernels = flbench::routing::table();
  const std::lock_guard lock(kernels.mutex);
  if (info->abi != FLBENCH_KERNEL_ABI) {
    kernels.refusal = fmt::format("it was built for kernel ABI {} and this is {}; rebuild it",
                                  info->abi, FLBENCH_KERNEL_ABI);
    return 1;
  }
  if (!kernels.waiting) return flbench::routing::add(kernels, {info, info->variant, false}) ? 0 : 1;
  kernels.waiting->push_back(info);
  return 0;
}
