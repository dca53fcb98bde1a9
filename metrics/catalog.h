// SPDX-License-Identifier: Apache-2.0
// What each `category.metric` key means.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace flbench::metrics {

/// A figure that cannot be computed is left out: never 0, NaN or a guess.
using Metrics = std::map<std::string, double, std::less<>>;

struct Info {
  std::string unit;    ///< Empty for a count or a ratio.
  std::string better;  ///< "lower", "higher" or "neither".
  std::string source;  ///< "measured", "derived" or "declared".

  bool operator==(const Info&) const = default;
};
using Catalog = std::map<std::string, Info, std::less<>>;

/// The keys that flbench itself writes.
const Catalog& builtin_catalog();

/// For a key from a file that does not describe it: what its name suggests.
Info infer_info(std::string_view key);

/// What is wrong with a key or its description; empty if nothing is.
std::string invalid_reason(std::string_view key, const Info& info);

}  // namespace flbench::metrics
