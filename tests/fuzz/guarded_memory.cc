#include "tests/fuzz/guarded_memory.h"

#include <algorithm>
#include <cstring>

#include "core/check.h"
#include "tests/cuda/control.h"

namespace weft::fuzz {
namespace {

constexpr size_t kCapacity = size_t{32} << 10;
constexpr size_t kGuard = 24;
// No Pattern contains this byte.
constexpr int kFillByte = 0xa5;

}  // namespace

GuardedMemory::GuardedMemory(Location location)
    : on_host_(location == Location::kHost ? kCapacity : 0),
      addresses_(on_host_.empty() ? cuda::Driver().Allocate(kCapacity, 0) : on_host_),
      bytes_(cuda::Driver().HostViewOf(addresses_)),
      expected_(kCapacity),
      used_(kGuard) {
  std::memset(bytes_.data(), kFillByte, kCapacity);
  std::memset(expected_.data(), kFillByte, kCapacity);
}

GuardedMemory::~GuardedMemory() {
  if (on_host_.empty()) cuda::Driver().Free(addresses_.data());
}

bool GuardedMemory::HasRoomFor(size_t buffers) const {
  return used_ + buffers * (kMaxSize + kGuard) <= kCapacity;
}

GuardedMemory::Buffer GuardedMemory::AllocFilled(std::span<const std::byte> content) {
  const Buffer buffer = Alloc(content.size());
  std::ranges::copy(content, Readable(buffer).begin());
  UpdateExpected(buffer);
  return buffer;
}

GuardedMemory::Buffer GuardedMemory::AllocWritable(size_t size) {
  return writable_.emplace_back(Alloc(size));
}

void GuardedMemory::Seal(Buffer buffer, size_t written) {
  if (std::erase_if(writable_,
                    [buffer](Buffer writable) { return writable.data() == buffer.data(); }) != 0) {
    UpdateExpected(buffer.first(written));
  }
}

void GuardedMemory::SealAll() {
  for (const Buffer buffer : writable_) UpdateExpected(buffer);
  writable_.clear();
}

void GuardedMemory::CheckUntouched() const {
  size_t start = 0;
  const auto check_up_to = [&](size_t end) {
    Check(std::memcmp(bytes_.data() + start, expected_.data() + start, end - start) == 0,
          "no byte changes outside the buffers of pending receives");
  };
  for (const Buffer buffer : writable_) {
    check_up_to(OffsetOf(buffer));
    start = OffsetOf(buffer) + buffer.size();
  }
  check_up_to(kCapacity);
}

GuardedMemory::Buffer GuardedMemory::Alloc(size_t size) {
  const Buffer buffer = all().subspan(used_, size);
  used_ += size + kGuard;
  return buffer;
}

void GuardedMemory::UpdateExpected(Buffer buffer) {
  std::ranges::copy(Readable(buffer), expected_.data() + OffsetOf(buffer));
}

}  // namespace weft::fuzz
