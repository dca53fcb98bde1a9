// SPDX-License-Identifier: Apache-2.0
#include "backends/routing/tuned.h"

#include <fmt/format.h>
#include <torch/headeronly/version.h>

#include <mutex>

#include "backends/device/backing_device.h"
#include "backends/routing/environment.h"
#include "backends/routing/families.h"
#include "backends/routing/kernel_table.h"
#include "backends/routing/routed_operator.h"
#include "support/text.h"

namespace flbench::routing {
namespace {

void warn_of_tuning_once(std::string_view message) {
  static std::once_flag once;
  std::call_once(once, [&] {
    fmt::print(stderr, "flbench: warning: using heuristics, since {}\n", text::printable(message));
  });
}

std::vector<TuningEntry> readable_entries() {
  std::vector<TuningEntry> all;
  const auto add = [&](const std::filesystem::path& path) {
    try {
      std::ranges::move(read_tuning_table(path), std::back_inserter(all));
    } catch (const std::invalid_argument& error) {
      warn_of_tuning_once(error.what());
    }
  };
  add(shipped_tuning_table());
  std::error_code ignored;
  if (!env_value("FLAGOS_TUNING_TABLE").empty() ||
      std::filesystem::exists(own_tuning_table(), ignored))
    add(own_tuning_table());
  return all;
}

Winners usable_winners(c10::Device backing) {
  static const std::vector<TuningEntry> entries = readable_entries();
  const std::string card = device::card_name(backing);
  const std::string_view platform = device::platform_of(backing.type());
  const bool is_partial = !unbuilt_operators().empty();
  Winners winners;
  std::vector<const TuningEntry*> stale;
  for (const TuningEntry& entry : entries) {
    if (entry.card != card || (is_partial && find_operator(entry.key.op) == nullptr)) continue;
    const auto has_kernel = [&](uint64_t capabilities) {
      return entry.variant == STOCK ||
             find_kernel(entry.key.op, platform, entry.variant, capabilities) != nullptr;
    };
    if (entry.kernel_revision != KERNEL_REVISION || entry.torch != torch_release(TORCH_VERSION) ||
        !has_kernel(UINT64_MAX)) {
      stale.push_back(&entry);
    } else if (has_kernel(device::device_info(backing).capabilities)) {
      winners[entry.key] = entry.variant;
    }
  }
  std::erase_if(stale, [&](const TuningEntry* entry) { return winners.contains(entry->key); });
  if (!stale.empty()) {
    warn_of_tuning_once(fmt::format(
        "{} tuning entries for {}, such as {}'s, are stale: they are of other kernels or another "
        "PyTorch; run `flbench tune`",
        stale.size(), card, stale[0]->key.op));
  }
  return winners;
}

}  // namespace

const Winners& winners_on(c10::Device backing) {
  static std::mutex mutex;
  static auto& known = *new std::map<int, Winners>;
  const std::lock_guard lock(mutex);
  const int place = backing.is_cpu() ? -1 : backing.index();
  const auto found = known.find(place);
  return found != known.end() ? found->second : known[place] = usable_winners(backing);
}

}  // namespace flbench::routing
