// SPDX-License-Identifier: Apache-2.0
// The results of a sweep so far, and what it still has to run.
#pragma once

#include "reports/run/run.h"

namespace flbench::runner {

class ResultStore {
 public:
  explicit ResultStore(Json environment);
  /// Resumes an earlier run, all of whose results are kept.
  explicit ResultStore(Run earlier);

  const Json& environment() const { return head_.environment; }

  /// Fixes a case's place in the file, the order of its variants, and the rounds that they need.
  void expect(const Case& of, const std::vector<std::string>& variants, size_t rounds);
  /// Names a case in the file that this device cannot run, unless an earlier command ran it.
  void leave_out(const Case& of, const std::string& reason);
  /// Whether a variant has still to run this round, counted from 0.
  bool needs(const Case& of, const std::string& variant, size_t round) const;
  /// The most rounds that any of its variants has.
  size_t rounds_of(const Case& of) const;
  /// Whether a case has all that was ever expected of it.
  bool is_finished(const Case& of) const;

  void add(Result round);
  void describe_metrics(metrics::Catalog catalog);
  /// Adds to the environment's fields.
  void note(const Json& fields);

  /// A journal entry: what those three have added since the last call. The first call only starts
  /// the recording. replay() applies an entry to another store.
  Json take_step();
  void replay(const Json& step);

  bool empty() const;
  /// It is complete if every case is finished. Otherwise it lists what is outstanding.
  Run run() const;

 private:
  struct Entry {
    Case of;
    std::vector<std::string> order;
    std::map<std::string, size_t> rounds_wanted;
    std::vector<Result> results;

    bool needs(const std::string& variant, size_t round) const;
    /// The rounds that are wanted, of each variant that lacks some.
    std::map<std::string, size_t> outstanding() const;
  };

  Entry& entry(const Case& of);

  Run head_;
  std::vector<Entry> entries_;
  std::map<Case, size_t> places_;
  std::map<Case, std::string> left_out_;
  Json step_;  ///< Null until it is first taken.
};

}  // namespace flbench::runner
