#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cli/status/process.h"

namespace weft::status {

// A snapshot of all processes that have a file in one metrics directory.
class Job {
 public:
  enum class State { kRunning, kSilent, kEnded };

  // Ignores files of other programs.
  static absl::StatusOr<Job> Read(const std::filesystem::path& directory);

  // `now` is in Unix time.
  Job(std::vector<Process> processes, double now, std::vector<std::string> read_errors = {});

  // Sorted by job, then by rank.
  const std::vector<Process>& processes() const { return processes_; }
  // Each file that could not be read, and why.
  const std::vector<std::string>& read_errors() const { return read_errors_; }
  double now() const { return now_; }

  State StateOf(const Process& process) const;
  // Whether the process's file is about as recent as the newest file. A killed job is thus
  // diagnosed in its last state, and files left by an earlier job are ignored.
  bool IsCurrent(const Process& process) const { return !process.IsOverdueAt(newest_); }
  // Returns null if the peer has no file in the directory.
  const Process* ProcessOf(const std::string& worker_id, const Peer& peer) const;

 private:
  std::vector<Process> processes_;
  std::vector<std::string> read_errors_;
  double now_;
  double newest_ = 0;
  absl::flat_hash_map<std::string, size_t> by_worker_id_;
  absl::flat_hash_map<std::pair<std::string, std::string>, size_t> by_host_and_pid_;
};

}  // namespace weft::status
