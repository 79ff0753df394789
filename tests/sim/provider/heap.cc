#include "tests/sim/provider/heap.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

namespace weft::sim {
namespace {

constexpr size_t kMaxPooledBits = 16;

// glibc counts each block's header as in use, and the sanitizers do not.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr size_t kHeaderSize = 0;
#else
constexpr size_t kHeaderSize = sizeof(size_t);
#endif

struct FreeBlock {
  FreeBlock* next;
};

struct Heap {
  size_t held = 0;
  std::array<FreeBlock*, kMaxPooledBits + 1> free_lists{};
};

Heap& TheHeap() {
  static constinit Heap heap;
  return heap;
}

size_t BitsFor(size_t size) { return std::bit_width(std::max(size, sizeof(FreeBlock)) - 1); }

}  // namespace

size_t HeldBytes() { return TheHeap().held; }

void* AllocateCounted(size_t size) {
  void* block = ::operator new(size);
  TheHeap().held += malloc_usable_size(block) + kHeaderSize;
  return block;
}

void FreeCounted(void* block) {
  TheHeap().held -= malloc_usable_size(block) + kHeaderSize;
  ::operator delete(block);
}

void* AllocatePooled(size_t size) {
  const size_t bits = BitsFor(size);
  if (bits > kMaxPooledBits) return AllocateCounted(size);
  FreeBlock*& free_list = TheHeap().free_lists[bits];
  return free_list != nullptr ? std::exchange(free_list, free_list->next)
                              : AllocateCounted(size_t{1} << bits);
}

void FreePooled(void* block, size_t size) {
  const size_t bits = BitsFor(size);
  if (bits > kMaxPooledBits) return FreeCounted(block);
  FreeBlock*& free_list = TheHeap().free_lists[bits];
  free_list = std::construct_at(static_cast<FreeBlock*>(block), FreeBlock{free_list});
}

}  // namespace weft::sim
