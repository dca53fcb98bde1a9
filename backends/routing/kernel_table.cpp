// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/kernel_table.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "backends/routing/routed_operator.h"

namespace flbench::routing {
namespace {

struct Table {
  std::mutex mutex;
  std::multimap<std::string_view, const KernelInfo*> by_op;
  std::string refusal;  ///< Registration runs in static initializers, so it cannot throw.
};

Table& table() {
  static auto& instance = *new Table;
  return instance;
}

std::string objection(const Table& kernels, const KernelInfo& info) {
  if (info.abi != FLBENCH_KERNEL_ABI) {
    return fmt::format("it was built for kernel ABI {} and this is {}; rebuild it", info.abi,
                       FLBENCH_KERNEL_ABI);
  }
  bool taken = info.variant == STOCK;
  for (auto [it, end] = kernels.by_op.equal_range(info.op); it != end; ++it) {
    const KernelInfo& other = *it->second;
    taken |= std::string_view(other.platform) == info.platform &&
             std::string_view(other.variant) == info.variant && other.needs == info.needs;
  }
  if (!taken) return "";
  return fmt::format("{} already has a variant '{}' on {}; choose another name", info.op,
                     info.variant, info.platform);
}

}  // namespace

const KernelInfo* find_kernel(std::string_view op, std::string_view platform,
                              std::string_view variant, uint64_t capabilities) {
  const std::lock_guard lock(table().mutex);
  const KernelInfo* best = nullptr;
  for (auto [it, end] = table().by_op.equal_range(op); it != end; ++it) {
    const KernelInfo* kernel = it->second;
    if ((kernel->needs & ~capabilities) != 0) continue;
    if (kernel->variant != variant || kernel->platform != platform) continue;
    if (best == nullptr || std::popcount(kernel->needs) > std::popcount(best->needs)) best = kernel;
  }
  return best;
}

std::vector<std::string> variants_of(std::string_view op, std::string_view platform) {
  const std::lock_guard lock(table().mutex);
  std::vector<std::string> names;
  for (const auto& [name, kernel] : table().by_op) {
    if ((op.empty() || name == op) && (platform.empty() || kernel->platform == platform) &&
        std::find(names.begin(), names.end(), kernel->variant) == names.end()) {
      names.emplace_back(kernel->variant);
    }
  }
  std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
    return std::tuple(a != BASELINE, a != OPTIMIZED, a) <
           std::tuple(b != BASELINE, b != OPTIMIZED, b);
  });
  names.emplace_back(STOCK);
  return names;
}

bool has_variant(std::string_view op, std::string_view variant) {
  if (variant == STOCK) return true;
  const std::lock_guard lock(table().mutex);
  const auto& all = table().by_op;
  const auto [first, last] = op.empty() ? std::pair(all.begin(), all.end()) : all.equal_range(op);
  return std::any_of(first, last,
                     [&](const auto& item) { return item.second->variant == variant; });
}

void load_plugin(const std::string& path) {
  const auto refuse = [&](std::string_view cause) {
    return std::invalid_argument(fmt::format("cannot load plugin '{}': {}", path, cause));
  };
  if (dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW) == nullptr) {
    throw refuse(
        fmt::format("{}; give a shared library built against flbench/kernel.h", dlerror()));
  }
  const std::lock_guard lock(table().mutex);
  for (auto it = table().by_op.begin(); it != table().by_op.end();) {
    const std::string_view name = it->first.substr(0, it->first.find(PART_SEPARATOR));
    const RoutedOperator* op = find_operator(name);
    if (op != nullptr && op->name() == name) {
      ++it;
      continue;
    }
    table().refusal =
        fmt::format("unknown operator '{}'; use one of {}", it->first, operator_names());
    it = table().by_op.erase(it);
  }
  if (!table().refusal.empty()) throw refuse(std::exchange(table().refusal, ""));
}

}  // namespace flbench::routing

extern "C" int flbench_register_kernel(const flbench::KernelInfo* info) noexcept {
  auto& kernels = flbench::routing::table();
  const std::lock_guard lock(kernels.mutex);
  if (std::string cause = flbench::routing::objection(kernels, *info); !cause.empty()) {
    kernels.refusal = std::move(cause);
    return 1;
  }
  kernels.by_op.emplace(info->op, info);
  return 0;
}
