// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/checkpointer.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "reports/import/load.h"
#include "reports/run/run_json.h"
#include "support/input_file.h"

namespace flbench::runner {
namespace {

/// Up to this many bytes in all, every step gets a snapshot.
constexpr size_t FREE_SNAPSHOT_BYTES = size_t{1} << 19U;
constexpr size_t MAX_JOURNAL_MIB = 4 * MAX_RUN_FILE_MIB;
/// A field of the journal's first line: whether FILE held another run then.
constexpr const char* REPLACES_FILE = "replaces_file";

std::string first_line(const Run& run) {
  std::string text = run_text(run);
  std::replace(text.begin(), text.end() - 1, '\n', ' ');
  return text;
}

Run read_journal(const std::filesystem::path& path) {
  std::istringstream lines(read_text(path, "unfinished run", MAX_JOURNAL_MIB));
  try {
    std::string line;
    std::getline(lines, line);
    ResultStore store(parse_run(line, Formats::Own));
    // A last line without its end was being written when the command died.
    while (std::getline(lines, line) && !lines.eof())
      store.replay(Json::parse(line, nullptr, false));
    return store.run();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        fmt::format("cannot resume from '{}': {}; remove it, or run again without --resume",
                    path.string(), error.what()));
  }
}

bool is_snapshot(const std::filesystem::path& path) {
  try {
    return !load_run(path, Formats::Own).is_complete();
  } catch (const std::invalid_argument&) {
    return false;
  }
}

}  // namespace

Checkpointer::Checkpointer(OutputFile file, bool resumes)
    : file_(std::move(file)),
      lock_(file_),
      journal_(file_.target().string() + ".partial"),
      holds_another_run_(file_.has_content()) {
  if (!resumes) return;
  if (journal_.has_content()) {
    earlier_ = read_journal(journal_.path());
    // The file may be a snapshot of this very run, or another from before or since.
    holds_another_run_ &= earlier_->extra[REPLACES_FILE] == true || !is_snapshot(file_.path());
    earlier_->extra.erase(REPLACES_FILE);
  } else if (std::filesystem::exists(file_.path())) {
    earlier_ = load_run(file_.path(), Formats::Own);
    holds_another_run_ = earlier_->is_complete();
  }
}

void Checkpointer::checkpoint(ResultStore& store) {
  std::string line = dump(store.take_step()) + "\n";
  if (journal_bytes_ == 0) {
    line = begin_journal(store.run());
  } else {
    journal_.append(line);
  }
  journal_bytes_ += line.size();
  if (holds_another_run_ || snapshot_bytes_ > FREE_SNAPSHOT_BYTES + journal_bytes_) return;
  const std::string text = run_text(store.run());
  file_.write(text);
  snapshot_bytes_ += text.size();
}

std::string Checkpointer::begin_journal(Run run) const {
  run.extra[REPLACES_FILE] = holds_another_run_;
  std::string line = first_line(run);
  journal_.write(line);
  return line;
}

bool Checkpointer::finish(const Run& run) {
  if (holds_another_run_ && !run.is_complete()) {
    begin_journal(run);
    return false;
  }
  file_.write(run_text(run));
  std::error_code ignored;  // it has nothing that the file lacks
  std::filesystem::remove(journal_.path(), ignored);
  return true;
}

void Checkpointer::discard() const {
  std::error_code ignored;
  for (const OutputFile* own : {&file_, &journal_}) std::filesystem::remove(own->path(), ignored);
}

}  // namespace flbench::runner
