#include "core/memory_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {

absl::StatusOr<MemoryFile> MemoryFile::Create(std::span<const std::byte> content) {
  FileDescriptor file(memfd_create("weft", MFD_CLOEXEC));
  if (!file.valid() || write(file.get(), content.data(), content.size()) != std::ssize(content)) {
    return absl::ErrnoToStatus(errno, "cannot make a file in memory");
  }
  // Use the pid: in a child process, /proc/self would refer to a different file.
  std::error_code error;
  const std::string process = std::filesystem::read_symlink("/proc/self", error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot read /proc/self");
  std::string path = absl::StrCat("/proc/", process, "/fd/", file.get());
  return MemoryFile{std::move(file), std::move(path)};
}

}  // namespace weft
