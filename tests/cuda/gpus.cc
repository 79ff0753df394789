#include "tests/cuda/gpus.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "core/check.h"
#include "core/pages.h"

namespace weft::cuda {
namespace {

std::byte* Map(const FileDescriptor& file, size_t size, int protection) {
  void* room = mmap(nullptr, size + kGpuPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Check(room != MAP_FAILED, "there are addresses for device memory");
  const size_t before = -reinterpret_cast<uintptr_t>(room) % kGpuPage;
  std::byte* start = static_cast<std::byte*>(room) + before;
  Check(mmap(start, size, protection, MAP_SHARED | MAP_FIXED, file.get(), 0) == start,
        "device memory can be mapped");
  if (before != 0) munmap(room, before);
  munmap(start + size, kGpuPage - before);
  return start;
}

std::optional<std::pair<dev_t, ino_t>> IdentityOf(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

}  // namespace

Gpus& Gpus::Get() {
  static Gpus* const kGpus = std::make_unique<Gpus>().release();
  return *kGpus;
}

void Gpus::Reset(const Setup& setup) {
  FlushAll();
  const std::lock_guard guard(mutex_);
  setup_ = setup;
  calls_.clear();
}

std::span<std::byte> Gpus::Allocate(size_t size, int gpu) {
  const size_t page = Pages::PageSize();
  size = (std::max<size_t>(size, 1) + page - 1) / page * page;
  FileDescriptor file(memfd_create("gpu", MFD_CLOEXEC));
  Check(file.valid() && ftruncate(file.get(), static_cast<off_t>(size)) == 0,
        "device memory can be had");
  const std::span bytes(Map(file, size, PROT_NONE), size);
  std::byte* twin = Map(file, size, PROT_READ | PROT_WRITE);
  const std::lock_guard guard(mutex_);
  allocations_.emplace(bytes.data(), Allocation{bytes, twin, gpu, std::move(file)});
  return bytes;
}

void Gpus::Free(std::byte* start) {
  const std::lock_guard guard(mutex_);
  const auto freed = allocations_.extract(start);
  Check(!freed.empty(), "what is freed has been allocated");
  for (std::byte* view : {start, freed.mapped().twin}) munmap(view, freed.mapped().bytes.size());
}

std::span<std::byte> Gpus::TwinOf(std::span<std::byte> bytes) {
  const std::lock_guard guard(mutex_);
  const Allocation* allocation = Holding(bytes);
  if (allocation == nullptr) return bytes;
  return {allocation->twin + (bytes.data() - allocation->bytes.data()), bytes.size()};
}

std::optional<int> Gpus::GpuOf(std::span<const std::byte> bytes) {
  const std::lock_guard guard(mutex_);
  const Allocation* allocation = Holding(bytes);
  return allocation != nullptr ? std::optional(allocation->gpu) : std::nullopt;
}

int Gpus::Export(const std::byte* byte) {
  const std::lock_guard guard(mutex_);
  const Allocation* allocation = Holding({byte, 1});
  return allocation != nullptr ? fcntl(allocation->file.get(), F_DUPFD_CLOEXEC, 0) : -1;
}

int Gpus::ExportFrom(std::byte* byte) {
  const std::lock_guard guard(mutex_);
  Allocation* allocation = Holding({byte, 1});
  if (allocation == nullptr) return -1;
  FileDescriptor& file = allocation->parts[byte];
  if (!file.valid()) file = FileDescriptor(memfd_create("gpu-part", MFD_CLOEXEC));
  return fcntl(file.get(), F_DUPFD_CLOEXEC, 0);
}

std::byte* Gpus::StartOfDmaBuf(int descriptor) {
  const auto identity = IdentityOf(descriptor);
  const std::lock_guard guard(mutex_);
  for (const auto& [start, allocation] : allocations_) {
    if (IdentityOf(allocation.file.get()) == identity) return allocation.bytes.data();
    for (const auto& [part, file] : allocation.parts) {
      if (IdentityOf(file.get()) == identity) return part;
    }
  }
  return nullptr;
}

void Gpus::NoteWrite(int nic, std::span<const std::byte> bytes) {
  const std::lock_guard guard(mutex_);
  if (Allocation* allocation = Holding(bytes))
    allocation->unflushed.emplace(nic, bytes.data(), &bytes.back());
}

void Gpus::NoteRead(int nic, std::span<const std::byte> bytes) {
  const std::lock_guard guard(mutex_);
  const Allocation* read = Holding(bytes);
  for (auto& [start, allocation] : allocations_) {
    if (read == nullptr || allocation.gpu != read->gpu) continue;
    std::erase_if(allocation.unflushed,
                  [nic](const auto& write) { return std::get<0>(write) == nic; });
  }
}

bool Gpus::HasUnflushedWrites(std::span<const std::byte> bytes) {
  const std::lock_guard guard(mutex_);
  const Allocation* allocation = Holding(bytes);
  return allocation != nullptr &&
         std::ranges::any_of(allocation->unflushed, [bytes](const auto& write) {
           return std::get<1>(write) <= &bytes.back() && std::get<2>(write) >= bytes.data();
         });
}

void Gpus::NoteCall(const char* name) {
  std::array<char, 16> thread{};
  prctl(PR_GET_NAME, thread.data());
  Check(std::string_view(thread.data()) != "weft-keeper", "the keeper makes no CUDA call");
  const std::lock_guard guard(mutex_);
  calls_.emplace_back(name);
}

std::vector<std::string> Gpus::TakeCalls() {
  const std::lock_guard guard(mutex_);
  return std::exchange(calls_, {});
}

size_t Gpus::OpenObjects() {
  const std::lock_guard guard(mutex_);
  size_t count = allocations_.size();
  for (const auto& [gpu, times] : retained_) count += static_cast<size_t>(times);
  return count;
}

Setup Gpus::setup() {
  const std::lock_guard guard(mutex_);
  return setup_;
}

void Gpus::FlushAll() {
  const std::lock_guard guard(mutex_);
  for (auto& [start, allocation] : allocations_) allocation.unflushed.clear();
}

int Gpus::Retain(int gpu, int change) {
  const std::lock_guard guard(mutex_);
  return retained_[gpu] += change;
}

Gpus::Allocation* Gpus::Holding(std::span<const std::byte> bytes) {
  const auto after = allocations_.upper_bound(bytes.data());
  if (bytes.empty() || after == allocations_.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return &bytes.back() <= &allocation.bytes.back() ? &allocation : nullptr;
}

}  // namespace weft::cuda
