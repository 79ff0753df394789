#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "cli/status/process.h"

namespace weft::status {

// The processes of one folder of metrics, at one look.
class Job {
 public:
  enum class State { kRunning, kSilent, kEnded };

  // Files of other programs are passed over.
  static absl::StatusOr<Job> Read(const std::filesystem::path& folder);

  // `now` is in Unix time.
  Job(std::vector<Process> processes, double now, std::vector<std::string> unread = {});

  // In the order of their ranks.
  const std::vector<Process>& processes() const { return processes_; }
  // Each file that could not be read, and why.
  const std::vector<std::string>& unread() const { return unread_; }
  double now() const { return now_; }

  State StateOf(const Process& process) const;
  // Whether its file is about as new as the newest. So a job that was killed is judged as it was
  // then, and files left by an earlier job are not.
  bool IsCurrent(const Process& process) const { return !process.OverdueAt(newest_); }
  // Null if it has no file here.
  const Process* ProcessOf(const std::string& endpoint, const Peer& peer) const;

 private:
  std::vector<Process> processes_;
  std::vector<std::string> unread_;
  double now_;
  double newest_ = 0;
  absl::flat_hash_map<std::string, size_t> by_endpoint_;
  absl::flat_hash_map<std::pair<std::string, std::string>, size_t> by_host_and_pid_;
};

}  // namespace weft::status
