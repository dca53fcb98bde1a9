// SPDX-License-Identifier: Apache-2.0
// The results of a sweep so far.
#pragma once

#include "reports/run.h"

namespace flbench::runner {

class Ledger {
 public:
  explicit Ledger(Json environment);

  /// Goes on from an earlier run, all of whose results are kept. Throws std::invalid_argument if
  /// it was measured with another device, build, kernel file or seed.
  void resume(Run earlier);

  /// Fixes a case's place in the file and the order of its variants.
  void expect(const Case& of, const std::vector<std::string>& variants);
  /// Whether a variant has still to run this round, counted from 0.
  bool needs(const Case& of, const std::string& variant, size_t round) const;
  void add(Result round);
  void describe_metrics(metrics::Catalog catalog) { head_.metric_info.merge(catalog); }
  void set_complete(bool complete) { head_.extra["complete"] = complete; }

  bool empty() const;
  Run run() const;
  /// The run file. Only the cases that changed since the last call are serialized again.
  std::string text();

 private:
  struct Entry {
    std::vector<std::string> order;
    std::vector<Result> results;
    std::vector<std::string> lines;  ///< Empty while out of date.
  };

  Entry& entry(const Case& of);

  Run head_;
  std::vector<Entry> entries_;
  std::map<Case, size_t> places_;
};

}  // namespace flbench::runner
