// SPDX-License-Identifier: Apache-2.0
// Keeps a sweep's results on disk as they come, so that it can be resumed however it ends.
//
// Each step is appended to a journal, FILE.partial, whose first line is the run as it began. FILE
// itself is replaced only by a complete run. The exception is a FILE that holds no other run: it
// also gets snapshots, as often as keeps the bytes written linear in the run's size.
#pragma once

#include <utility>

#include "runner/sweep/result_store.h"
#include "support/file_lock.h"

namespace flbench::runner {

/// Everything here throws std::invalid_argument.
class Checkpointer {
 public:
  /// Locks a file that is_rewritable(), and changes nothing.
  Checkpointer(OutputFile file, bool resumes);

  const OutputFile& file() const { return file_; }
  /// The run to resume, if there is one.
  std::optional<Run> take_earlier() { return std::exchange(earlier_, {}); }

  void checkpoint(ResultStore& store);
  /// The last write, of a run that may be unfinished. Returns whether it went to the file itself.
  bool finish(const Run& run);
  /// Removes the file and the journal.
  void discard() const;

 private:
  /// Returns the first line.
  std::string begin_journal(Run run) const;

  OutputFile file_;
  FileLock lock_;
  OutputFile journal_;
  std::optional<Run> earlier_;
  bool holds_another_run_;
  size_t journal_bytes_ = 0;
  size_t snapshot_bytes_ = 0;  ///< Of all so far.
};

}  // namespace flbench::runner
