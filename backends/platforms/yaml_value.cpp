// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/yaml_value.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <set>

#include "support/input_file.h"

namespace flbench {

YamlValue YamlValue::load(const std::filesystem::path& file, std::string_view kind) {
  const std::string name = fmt::format("{} '{}'", kind, file.string());
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(read_text(file, kind, 1));
  } catch (const YAML::Exception& error) {
    throw std::invalid_argument(
        fmt::format("{}, line {}: {}; fix the YAML there", name, error.mark.line + 1, error.msg));
  }
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  if (documents.size() == 1) return {documents[0], name, 1, ""};
  throw std::invalid_argument(
      fmt::format("{} holds {} YAML documents; write one", name, documents.size()));
}

std::string YamlValue::any_text() const {
  if (!node_.IsScalar()) refuse("is not text; write one value");
  if (node_.Scalar().find('\0') != std::string::npos) refuse("holds a null byte; remove it");
  return node_.Scalar();
}

std::string YamlValue::text() const {
  std::string value = any_text();
  if (value.empty()) refuse("is empty; write a value, or leave it out");
  return value;
}

bool YamlValue::flag() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(node_, value)) refuse("is not a boolean; write true or false");
  return value;
}

int YamlValue::count() const {
  const std::string digits = node_.IsScalar() ? node_.Scalar() : "";
  int value = -1;
  const char* last = digits.data() + digits.size();
  if (std::from_chars(digits.data(), last, value).ptr != last || value < 0) {
    refuse("is not a count; write a whole number, from 0");
  }
  return value;
}

std::vector<YamlValue> YamlValue::items() const {
  if (!node_.IsSequence() && !node_.IsNull()) refuse("is not a list; write [a, b]");
  std::vector<YamlValue> all;
  for (const YAML::Node& item : node_) all.push_back({item, file_, item.Mark().line + 1, key_});
  return all;
}

std::vector<std::string> YamlValue::texts() const {
  std::vector<std::string> all;
  for (const YamlValue& item : items()) all.push_back(item.text());
  return all;
}

std::vector<std::pair<std::string, YamlValue>> YamlValue::entries() const {
  if (!node_.IsMap() && !node_.IsNull()) refuse("is not a mapping; write `key: value` lines");
  std::vector<std::pair<std::string, YamlValue>> all;
  std::set<std::string> seen;
  for (const auto& entry : node_) {
    const int line = entry.first.Mark().line + 1;
    if (!entry.first.IsScalar()) refuse("has a key that is not text; write `key: value` lines");
    const std::string& key = entry.first.Scalar();
    const YamlValue value(entry.second, file_, line, key_.empty() ? key : key_ + "." + key);
    if (!seen.insert(key).second) value.refuse("is given twice; keep one");
    all.emplace_back(key, value);
  }
  return all;
}

void YamlValue::refuse(std::string_view cause_and_next_step) const {
  throw std::invalid_argument(fmt::format("{}, line {}: {} {}", file_, line_,
                                          key_.empty() ? "the file" : "'" + key_ + "'",
                                          cause_and_next_step));
}

}  // namespace flbench
