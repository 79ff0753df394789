#include "telemetry/output_dir.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/file_descriptor.h"

namespace weft::telemetry {
namespace {

// Ignores errors, which show when the file cannot be created.
void MakeDirectories(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), 0777);
  }
}

// Other users may write to the directory. O_EXCL refuses to follow a symlink planted there.
int CreateExclusive(const std::string& path) {
  return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

// Returns the errno, or 0. NFS reports a full disk only at the close.
int WriteAndClose(int file, std::string_view text) {
  int error = 0;
  while (!text.empty() && error == 0) {
    const ssize_t written = write(file, text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(static_cast<size_t>(written));
    } else if (written == 0 || errno != EINTR) {
      error = written == 0 ? ENOSPC : errno;
    }
  }
  return close(file) != 0 && error == 0 ? errno : error;
}

}  // namespace

OutputDir::OutputDir(const std::string& path) : path_(path) {
  std::array<char, PATH_MAX> cwd{};
  if (!path.starts_with('/') && getcwd(cwd.data(), cwd.size()) != nullptr) {
    path_ = absl::StrCat(cwd.data(), "/", path);
  }
}

absl::Status OutputDir::ReplaceFile(std::string_view name, std::string_view text) const {
  const std::string temp_path = absl::StrCat(path_, "/.", name, ".tmp");
  int file = CreateExclusive(temp_path);
  if (file < 0) {
    errno == ENOENT ? MakeDirectories(path_) : static_cast<void>(unlink(temp_path.c_str()));
    file = CreateExclusive(temp_path);
  }
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot make a file");
  int error = WriteAndClose(file, text);
  if (error == 0 && std::rename(temp_path.c_str(), absl::StrCat(path_, "/", name).c_str()) != 0) {
    error = errno;
  }
  if (error == 0) return absl::OkStatus();
  unlink(temp_path.c_str());
  return absl::ErrnoToStatus(error, "cannot write a file");
}

// Compares mtimes only with each other, since the host's and the file server's clocks may differ.
bool OutputDir::PollTraceRequest() {
  // Unlike stat, open makes NFS revalidate with its server.
  const FileDescriptor file(open(absl::StrCat(path_, "/trace.request").c_str(),
                                 O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC));
  struct stat info{};
  if (!file.valid() || fstat(file.get(), &info) != 0) {
    if (!request_stamp_) request_stamp_.emplace();
    return false;
  }
  const FileStamp stamp{info.st_ino, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
  return std::exchange(request_stamp_, stamp).value_or(stamp) != stamp;
}

}  // namespace weft::telemetry
