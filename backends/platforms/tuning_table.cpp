// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/tuning_table.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "backends/platforms/platform.h"
#include "support/environment.h"
#include "support/input_file.h"
#include "support/output_file.h"

namespace flbench {
namespace {

using Document = nlohmann::json;

constexpr const char* TUNING_FORMAT = "flbench-tuning";
constexpr int TUNING_VERSION = 1;

TuningEntry entry_of(const Document& json) {
  return {json.at("card"),       {json.at("op"), json.at("dtype"), json.at("bucket")},
          json.at("variant"),    json.at("kernel_revision"),
          json.at("torch"),      json.value("shape", ""),
          json.value("us", 0.0), json.value("stock_us", 0.0)};
}

Document checked_table(const std::filesystem::path& path) {
  const auto refuse = [&](std::string_view cause,
                          std::string_view next_step = "fix it, or remove it and tune again") {
    return std::invalid_argument(
        fmt::format("tuning table '{}' {}; {}", path.string(), cause, next_step));
  };
  constexpr int MAX_DEPTH = 32;
  const auto limit_depth = [&](int depth, Document::parse_event_t /*event*/, Document& /*value*/) {
    if (depth > MAX_DEPTH) throw refuse("is nested too deeply");
    return true;
  };
  try {
    Document table = Document::parse(read_text(path, "tuning table", 64), limit_depth);
    if (!table.is_object() || table["format"] != TUNING_FORMAT)
      throw refuse("is some other file", "name another");
    if (table["version"] != TUNING_VERSION) {
      throw refuse("has version " + table["version"].dump(),
                   "use a newer flbench, or name another file");
    }
    if (!table["entries"].is_array()) throw refuse("has no list of entries");
    for (const Document& entry : table["entries"]) entry_of(entry);
    return table;
  } catch (const Document::exception& error) {
    const std::string_view cause = error.what();
    throw refuse(fmt::format("is damaged ({})", cause.substr(cause.find(' ') + 1, 160)));
  }
}

/// Locks the folder, since the file is replaced and a lock on it would go with it.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (descriptor_ >= 0 && TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)) == 0) return;
    const std::string cause = std::strerror(errno);
    if (descriptor_ >= 0) close(descriptor_);
    throw std::invalid_argument(fmt::format(
        "cannot lock '{}': {}; keep the tuning table in another folder", folder.string(), cause));
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace

std::string torch_release(const std::string& version) {
  return version.substr(0, version.find('.', version.find('.') + 1));
}

std::filesystem::path shipped_tuning_table() {
  return shipped_folder() / "tuning.json";
}

std::filesystem::path own_tuning_table() {
  if (std::string chosen = environment_value("FLAGOS_TUNING_TABLE"); !chosen.empty()) return chosen;
  std::filesystem::path folder = environment_value("XDG_CONFIG_HOME");
  if (folder.empty()) folder = std::filesystem::path(environment_value("HOME")) / ".config";
  return folder / "flbench" / "tuning.json";
}

std::vector<TuningEntry> read_tuning_table(const std::filesystem::path& path) {
  const Document table = checked_table(path);
  std::vector<TuningEntry> entries;
  for (const Document& entry : table.at("entries")) entries.push_back(entry_of(entry));
  return entries;
}

void update_tuning_table(const std::filesystem::path& path,
                         const std::vector<TuningEntry>& entries) {
  std::error_code ignored;  // the lock or the write reports any failure
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  std::filesystem::create_directories(target.parent_path(), ignored);
  const FolderLock lock(target.parent_path());
  const OutputFile file(target);
  Document table = {
      {"format", TUNING_FORMAT}, {"version", TUNING_VERSION}, {"entries", Document::array()}};
  if (std::filesystem::exists(target, ignored)) table = checked_table(target);
  if (entries.empty()) return;

  std::map<std::pair<std::string, TuningKey>, Document> sorted;
  for (const Document& json : table["entries"]) {
    const TuningEntry entry = entry_of(json);
    sorted[{entry.card, entry.key}] = json;
  }
  for (const TuningEntry& entry : entries) {
    sorted[{entry.card, entry.key}] = {
        {"card", entry.card},       {"op", entry.key.op},
        {"dtype", entry.key.dtype}, {"bucket", entry.key.bucket},
        {"variant", entry.variant}, {"kernel_revision", entry.kernel_revision},
        {"torch", entry.torch},     {"shape", entry.shape},
        {"us", entry.us},           {"stock_us", entry.stock_us}};
  }
  // An entry to a line, in a fixed order, so that a diff shows what changed.
  table.erase("entries");
  std::string text = table.dump();
  text.back() = ',';
  text += "\"entries\":[";
  for (const auto& [key, json] : sorted) text += (text.ends_with('[') ? "\n" : ",\n") + json.dump();
  file.write(text + "\n]}\n");
}

}  // namespace flbench
