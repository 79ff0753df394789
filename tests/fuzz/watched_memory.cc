#include "tests/fuzz/watched_memory.h"

#include <algorithm>
#include <cstring>

#include "core/check.h"
#include "tests/cuda/control.h"

namespace weft::fuzz {
namespace {

constexpr size_t kCapacity = size_t{32} << 10;
constexpr size_t kGuard = 24;
// No Pattern contains this byte.
constexpr int kFilling = 0xa5;

}  // namespace

WatchedMemory::WatchedMemory(Place place)
    : on_host_(place == Place::kHost ? kCapacity : 0),
      addresses_(on_host_.empty() ? cuda::Driver().Allocate(kCapacity, 0) : on_host_),
      bytes_(cuda::Driver().TwinOf(addresses_)),
      expected_(kCapacity),
      used_(kGuard) {
  std::memset(bytes_.data(), kFilling, kCapacity);
  std::memset(expected_.data(), kFilling, kCapacity);
}

WatchedMemory::~WatchedMemory() {
  if (on_host_.empty()) cuda::Driver().Free(addresses_.data());
}

bool WatchedMemory::HasRoomFor(size_t buffers) const {
  return used_ + buffers * (kLargestSize + kGuard) <= kCapacity;
}

WatchedMemory::Buffer WatchedMemory::TakeFilled(std::span<const std::byte> content) {
  const Buffer buffer = Take(content.size());
  std::ranges::copy(content, Readable(buffer).begin());
  Remember(buffer);
  return buffer;
}

WatchedMemory::Buffer WatchedMemory::TakeOpen(size_t size) {
  return open_.emplace_back(Take(size));
}

void WatchedMemory::Seal(Buffer buffer, size_t written) {
  if (std::erase_if(open_, [buffer](Buffer open) { return open.data() == buffer.data(); }) != 0) {
    Remember(buffer.first(written));
  }
}

void WatchedMemory::SealAll() {
  for (const Buffer buffer : open_) Remember(buffer);
  open_.clear();
}

void WatchedMemory::CheckUntouched() const {
  size_t start = 0;
  const auto check_up_to = [&](size_t end) {
    Check(std::memcmp(bytes_.data() + start, expected_.data() + start, end - start) == 0,
          "no byte changes outside the buffers of pending receives");
  };
  for (const Buffer buffer : open_) {
    check_up_to(OffsetOf(buffer));
    start = OffsetOf(buffer) + buffer.size();
  }
  check_up_to(kCapacity);
}

WatchedMemory::Buffer WatchedMemory::Take(size_t size) {
  const Buffer buffer = all().subspan(used_, size);
  used_ += size + kGuard;
  return buffer;
}

void WatchedMemory::Remember(Buffer buffer) {
  std::ranges::copy(Readable(buffer), expected_.data() + OffsetOf(buffer));
}

}  // namespace weft::fuzz
