#include "tests/soft_efa/device/client.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <bit>

#include "absl/strings/str_cat.h"

namespace weft::soft_efa {
namespace {

bool Copy(decltype(&process_vm_readv) call, pid_t process, uint64_t address,
          std::span<std::byte> bytes, MistakeLog& mistakes) {
  if (bytes.empty()) return true;
  const iovec local{bytes.data(), bytes.size()};
  const iovec remote{std::bit_cast<void*>(address), bytes.size()};
  const ssize_t copied = call(process, &local, 1, &remote, 1, 0);
  if (copied < 0 && errno == ESRCH) return false;
  if (copied != std::ssize(bytes)) {
    mistakes.Report(Mistake::kUnmappedMemory, process,
                    absl::StrCat("the registered memory at 0x", absl::Hex(address)));
  }
  return true;
}

}  // namespace

void Unmap::operator()(Doorbells* start) const { munmap(start, bytes); }

Mapping Client::Map(int descriptor, size_t bytes) const {
  const std::string path = absl::StrCat("/proc/", process, "/fd/", descriptor);
  const FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file.valid()) return {};
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  return {start == MAP_FAILED ? nullptr : static_cast<Doorbells*>(start), Unmap{bytes}};
}

bool Client::Read(uint64_t address, std::span<std::byte> bytes, MistakeLog& mistakes) const {
  return Copy(process_vm_readv, process, address, bytes, mistakes);
}

bool Client::Write(uint64_t address, std::span<std::byte> bytes, MistakeLog& mistakes) const {
  return Copy(process_vm_writev, process, address, bytes, mistakes);
}

}  // namespace weft::soft_efa
