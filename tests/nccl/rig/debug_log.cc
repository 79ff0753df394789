#include "tests/nccl/rig/debug_log.h"

#include <sys/mman.h>

#include <cerrno>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "tests/nccl/rig/environment.h"

namespace weft::nccl_rig {

absl::StatusOr<DebugLog> DebugLog::Create() {
  FileDescriptor file(memfd_create("nccl-log", MFD_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "memfd_create");
  return DebugLog(std::move(file));
}

void DebugLog::Capture() const {
  SetVariable("NCCL_DEBUG", "INFO");
  SetVariable("NCCL_DEBUG_SUBSYS", "INIT,ENV,GRAPH,NET,P2P,SHM");
  SetVariable("NCCL_DEBUG_FILE", path());
}

std::string DebugLog::Text() const {
  return (std::ostringstream() << std::ifstream(path()).rdbuf()).str();
}

std::vector<std::string> DebugLog::LinesAfter(std::string_view start) const {
  std::vector<std::string> found;
  std::ifstream file(path());
  for (std::string line; std::getline(file, line);) {
    const size_t at = line.find(start);
    if (at != std::string::npos) found.push_back(line.substr(at + start.size()));
  }
  return found;
}

std::string DebugLog::path() const { return absl::StrCat("/proc/self/fd/", file_.get()); }

}  // namespace weft::nccl_rig
