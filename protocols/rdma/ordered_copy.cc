#include "protocols/rdma/ordered_copy.h"

#include <atomic>
#include <cstdint>
#include <cstring>

namespace weft::rdma {
namespace {

constexpr size_t kLineSize = 128;

using Word [[gnu::may_alias]] = uint64_t;
using TwoWords [[gnu::vector_size(16), gnu::aligned(8), gnu::may_alias]] = uint64_t;

Word LoadWord(const std::byte* bytes) {
  Word word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

// The stores are volatile so that the compiler neither turns them into memcpy nor splits them.
void CopyWord(const std::byte* from, std::byte* to) {
  *reinterpret_cast<volatile Word*>(to) = LoadWord(from);
}

void CopyTwoWords(const std::byte* from, std::byte* to) {
  TwoWords words;
  std::memcpy(&words, from, sizeof(words));
  *reinterpret_cast<volatile TwoWords*>(to) = words;
}

void CopyLine(const std::byte* from, std::byte* to) {
#pragma GCC unroll 7
  for (size_t at = 0; at < kLineSize - 16; at += 16) CopyTwoWords(from + at, to + at);
  CopyWord(from + kLineSize - 16, to + kLineSize - 16);
  std::atomic_ref(*reinterpret_cast<uint64_t*>(to + kLineSize - 8))
      .store(LoadWord(from + kLineSize - 8), std::memory_order_release);
}

}  // namespace

void CopyInOrder(std::span<const std::byte> from, std::byte* to) {
  const size_t size = from.size();
  size_t done = 0;
  // LL and LL128 buffers are always aligned, so an unaligned buffer needs no ordering.
  if (reinterpret_cast<uintptr_t>(to) % sizeof(Word) == 0) {
    for (; size - done >= kLineSize; done += kLineSize) CopyLine(&from[done], to + done);
#pragma GCC unroll 3
    for (size_t step = kLineSize / 2; step >= sizeof(TwoWords); step /= 2) {
      if ((size & step) == 0) continue;
#pragma GCC unroll 4
      for (size_t at = 0; at < step; at += 16) CopyTwoWords(&from[done + at], to + done + at);
      done += step;
    }
    if ((size & sizeof(Word)) != 0) {
      CopyWord(&from[done], to + done);
      done += sizeof(Word);
    }
  }
  if (done != size) std::memcpy(to + done, &from[done], size - done);
}

}  // namespace weft::rdma
