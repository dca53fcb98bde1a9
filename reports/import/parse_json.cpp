// SPDX-License-Identifier: Apache-2.0
#include "reports/import/parse_json.h"

#include <fmt/format.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace flbench {
namespace {

using rapidjson::SizeType;

constexpr const char* NUMBER_TOO_LARGE = "it holds a number too large for a double";

struct JsonStream : rapidjson::EncodedInputStream<rapidjson::UTF8<>, rapidjson::MemoryStream> {
  using EncodedInputStream::EncodedInputStream;
};

/// RapidJSON calls this overload before each token. It knows NaN and Inf only in those spellings,
/// and older releases of Google Benchmark write nan and inf.
void SkipWhitespace(JsonStream& stream) {
  rapidjson::MemoryStream& rest = stream.is_;
  rest.src_ = rapidjson::SkipWhitespace(rest.src_, rest.end_);
  char* word = const_cast<char*>(rest.src_) + (rest.Peek() == '-' ? 1 : 0);
  if (word[0] == 'n' && word[1] == 'a' && word[2] == 'n') word[0] = word[2] = 'N';
  if (word[0] == 'i') word[0] = 'I';
}

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): RapidJSON's handlers are static
/// Builds a Json from RapidJSON's SAX events.
class JsonBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonBuilder> {
 public:
  JsonBuilder(Json& root, const ResultSink& sink) : next_(&root), sink_(sink) {}

  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool String(const char* text, SizeType size, bool /*copy*/) {
    return add(std::string(text, size));
  }
  /// Numbers come as text, since RapidJSON 1.1 does not round every double correctly.
  bool RawNumber(const char* text, SizeType size, bool /*copy*/) {
    const auto read = [&](auto& number) {
      const auto [end, error] = std::from_chars(text, text + size, number);
      return error == std::errc() && end == text + size;
    };
    if (std::string_view(text, size).find('.') == std::string_view::npos) {
      if (uint64_t number = 0; read(number)) return add(number);
      if (int64_t number = 0; read(number)) return add(number);
    }
    if (double number = 0; read(number)) return std::isfinite(number) ? add(number) : Null();
    if (std::strtod(text, nullptr) == 0) return add(0.0);  // an underflow
    throw std::invalid_argument(NUMBER_TOO_LARGE);
  }
  bool Key(const char* text, SizeType size, bool /*copy*/) {
    auto& object = open_.back()->get_ref<Json::object_t&>();
    const auto member = object.try_emplace(object.end(), std::string(text, size));
    if (open_.size() == 1) in_results_ = member->first == "results";
    next_ = &member->second;
    return true;
  }
  bool StartObject() { return open(Json::value_t::object); }
  bool StartArray() { return open(Json::value_t::array); }
  bool EndObject(SizeType /*members*/) {
    if (in_results_ && open_.size() == 3 && open_[1]->is_array() && sink_(*open_[2]))
      open_[1]->get_ref<Json::array_t&>().pop_back();
    return close();
  }
  bool EndArray(SizeType /*elements*/) { return close(); }

 private:
  bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    next_->swap(value);
    return true;
  }
  bool open(Json::value_t type) {
    if (open_.size() == MAX_JSON_DEPTH) {
      throw std::invalid_argument(
          fmt::format("it nests deeper than the limit of {}", MAX_JSON_DEPTH));
    }
    add(type);
    open_.push_back(next_);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::vector<Json*> open_;  ///< The unfinished arrays and objects, outermost first.
  Json* next_;               ///< Where the next value goes, outside an array.
  bool in_results_ = false;
  const ResultSink& sink_;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

}  // namespace

Json parse_json(std::string text, const ResultSink& sink) {
  constexpr unsigned FLAGS = rapidjson::kParseNanAndInfFlag |
                             rapidjson::kParseNumbersAsStringsFlag |
                             rapidjson::kParseValidateEncodingFlag;
  rapidjson::MemoryStream bytes(text.data(), text.size());
  JsonStream stream(bytes);
  Json root;
  JsonBuilder builder(root, sink);
  const rapidjson::ParseResult parsed = rapidjson::Reader().Parse<FLAGS>(stream, builder);
  if (!parsed.IsError()) return root;
  if (parsed.Code() == rapidjson::kParseErrorDocumentEmpty)
    throw std::invalid_argument("it is empty");
  if (parsed.Code() == rapidjson::kParseErrorNumberTooBig)
    throw std::invalid_argument(NUMBER_TOO_LARGE);
  if (bytes.Tell() == text.size()) throw std::invalid_argument("it is cut short");
  const std::string_view valid = std::string_view(text).substr(0, parsed.Offset());
  throw std::invalid_argument(
      fmt::format("line {} is not valid JSON", 1 + std::ranges::count(valid, '\n')));
}

}  // namespace flbench
