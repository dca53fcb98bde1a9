// SPDX-License-Identifier: Apache-2.0
// The form of the C functions that the Python package calls through ctypes: JSON in and out.
#pragma once

#include <c10/util/Exception.h>

#include <nlohmann/json.hpp>

namespace flbench {

/// Returns {"value": ...}, {"bad_input": message} or {"error": message}, valid until this thread's
/// next call returns.
template <class Call>
const char* json_call(Call call, const char* function, const char* argument) {
  thread_local std::string text;
  nlohmann::json reply;
  try {
    reply = {{"value", call(function, nlohmann::json::parse(argument))}};
  } catch (const std::invalid_argument& error) {
    reply = {{"bad_input", error.what()}};
  } catch (const c10::Error& error) {
    reply = {{"error", error.what_without_backtrace()}};
  } catch (const std::exception& error) {
    reply = {{"error", error.what()}};
  }
  text = reply.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text.c_str();
}

}  // namespace flbench
