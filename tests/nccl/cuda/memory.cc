#include "tests/nccl/cuda/memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/check.h"
#include "core/pages.h"

namespace weft::nccl_rig {
namespace {

// The file is sparse, so this only bounds what a process can allocate in its whole life.
constexpr off_t kFileSize = off_t{1} << 40;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

}  // namespace

Memory::Memory(cuda::Control* driver) : driver_(driver), file_(memfd_create("gpu", MFD_CLOEXEC)) {
  Check(file_.valid() && ftruncate(file_.get(), kFileSize) == 0, "there is a file for GPU memory");
}

std::byte* Memory::Allocate(size_t size, std::optional<int> gpu) {
  const size_t page = Pages::PageSize();
  size = (std::max<size_t>(size, 1) + page - 1) / page * page;
  if (!gpu) return Keep(mmap(nullptr, size, kReadWrite, kAnonymous, -1, 0), size, gpu, {});
  if (driver_ != nullptr) return Keep(driver_->Allocate(size, *gpu).data(), size, gpu, {});
  const off_t offset = file_used_.fetch_add(static_cast<off_t>(size));
  return Keep(mmap(nullptr, size, kReadWrite, MAP_SHARED, file_.get(), offset), size, gpu, offset);
}

bool Memory::Free(void* start) {
  Guard guard(mutex_);
  const auto freed = blocks_.extract(start);
  if (freed.empty()) return false;
  const Block& block = freed.mapped();
  if (block.gpu && driver_ != nullptr) {
    driver_->Free(block.bytes.data());
    return true;
  }
  if (block.offset) {
    fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, *block.offset,
              static_cast<off_t>(block.bytes.size()));
  }
  return mmap(start, block.bytes.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) == start;
}

std::optional<Memory::Block> Memory::Find(const void* address) {
  Guard guard(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return std::nullopt;
  const Block& block = std::prev(after)->second;
  return address <= &block.bytes.back() ? std::optional(block) : std::nullopt;
}

std::optional<Memory::Shared> Memory::Export(const void* address) {
  const std::optional<Block> block = Find(address);
  if (!block || !block->gpu) return std::nullopt;
  return Shared{getpid(), file_.get(), block->offset.value_or(-1), block->bytes.size()};
}

std::byte* Memory::Import(const Shared& shared, int gpu) {
  const std::string path = absl::StrCat("/proc/", shared.process, "/fd/", shared.file);
  const FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  return Keep(mmap(nullptr, shared.size, kReadWrite, MAP_SHARED, file.get(), shared.offset),
              shared.size, gpu, {});
}

std::byte* Memory::View(const void* address) {
  auto* byte = static_cast<std::byte*>(const_cast<void*>(address));
  return driver_ != nullptr ? driver_->TwinOf({byte, 1}).data() : byte;
}

std::byte* Memory::ViewReceived(std::span<const std::byte> bytes) {
  if (driver_ != nullptr && driver_->HasUnflushedWrites(bytes)) ++unflushed_reads_;
  return View(bytes.data());
}

std::byte* Memory::Keep(void* mapping, size_t size, std::optional<int> gpu,
                        std::optional<off_t> offset) {
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapping);
  Guard guard(mutex_);
  blocks_.emplace(start, Block{{start, size}, gpu, offset});
  return start;
}

}  // namespace weft::nccl_rig
