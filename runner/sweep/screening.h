// SPDX-License-Identifier: Apache-2.0
// Tries a user's kernels on their operator's small edge cases before they are timed, since one that
// is correct on the standard shapes alone should get no speed figure.
#pragma once

#include "runner/sweep/plan.h"

namespace flbench::runner {

class Screening {
 public:
  /// Tries the dtypes and passes that `plan` has, and says on standard error how it went.
  Screening(WorkerSlot& slot, const std::vector<Planned>& plan);

  /// A failure of this kernel in the case's dtype and pass, or null.
  const Result* failure(const Case& of, const std::string& kernel) const;
  /// Warns of whatever keeps a pass from being a clean one.
  void annotate(Result& result) const;

 private:
  /// Benchmark, kernel, dtype and pass.
  using Subject = std::array<std::string, 4>;
  struct Record {
    int passed = 0;
    int declined = 0;
    int untried = 0;
    std::vector<Result> errors;      ///< Raised, which unlike a wrong answer misleads no one.
    std::vector<Result> like_stock;  ///< Wrong where PyTorch's own is too.
    std::optional<Result> failure;
  };

  static Subject subject_of(const Case& of, const std::string& kernel);
  void try_case(WorkerSlot& slot, const Case& of, const std::string& kernel, Record& record);
  void summarize() const;

  std::map<Subject, Record> records_;
};

}  // namespace flbench::runner
