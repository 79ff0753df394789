#pragma once

#include <sanitizer/asan_interface.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/lock.h"
#include "core/pages.h"

namespace weft {

// Whatever makes one block of a pool usable by a NIC.
class BlockRegistration : Pinned {
 public:
  virtual ~BlockRegistration() = default;
  // Called once, before the block's memory is freed.
  virtual absl::Status Deregister() = 0;
};

struct PoolOptions {
  size_t initial = 0;
  // Lets `initial` be 0, for a pool that may never be used.
  bool starts_empty = false;
  // 0 keeps the pool at its initial size.
  size_t step = 0;
  // 0 means unbounded.
  size_t maximum = 0;
  // A power of two, at most a page. The entry type's own alignment is the least that applies.
  size_t alignment = 8;
  // Room after each entry, for a buffer whose size is known only at run time.
  size_t trailing_bytes = 0;
  // Runs once per block, before any of its entries is handed out. Must not re-enter the pool.
  std::function<absl::StatusOr<std::unique_ptr<BlockRegistration>>(std::span<std::byte>)>
      register_block;
};

// The untyped half of Freelist: blocks of equal entries, and a lock-free stack of the free ones.
// Thread-safe. Only growing takes a lock.
class EntryPool : Pinned {
 public:
  // One entry's bookkeeping. It lies outside the entry, where no NIC write can reach it, and is
  // never freed before the pool, so a thread that loses a race may still read it.
  struct Node {
    std::byte* entry;
    EntryPool* pool;
    // The link while in an owner's private list.
    Node* next_cached;
    // The link while in the shared stack.
    std::atomic<uint32_t> next_index;
    uint32_t index;
    BlockRegistration* registration;
    size_t offset_in_block;
  };

  static absl::StatusOr<std::unique_ptr<EntryPool>> Create(size_t entry_size, PoolOptions options);

  // Closes the pool. An entry that is still out is a broken invariant.
  ~EntryPool();

  // Null when nothing is free and the pool cannot grow.
  Node* Pop();
  void Push(Node& node);

  // Why the last Pop that gave null could not grow the pool.
  absl::Status growth_failure() const;
  size_t capacity() const;

  // Deregisters and frees the blocks, newest first, and reports the first failure. While entries
  // are out it refuses and changes nothing. No other thread may be using the pool.
  absl::Status Close();

  static void Poison([[maybe_unused]] const Node& node) {
    ASAN_POISON_MEMORY_REGION(node.entry, node.pool->stride_);
  }
  static void Unpoison([[maybe_unused]] const Node& node) {
    ASAN_UNPOISON_MEMORY_REGION(node.entry, node.pool->entry_size_);
  }

 private:
  struct Block {
    Pages pages;
    std::unique_ptr<BlockRegistration> registration;
  };

  // Indices start at 1, which leaves 0 for the end of the stack.
  static constexpr uint32_t kNoNode = 0;

  EntryPool(size_t entry_size, size_t stride, PoolOptions options);

  Node& NodeAt(uint32_t index);
  Node* TryPop();
  void PushChain(Node& first, Node& last);
  absl::Status Grow(size_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(growth_mutex_);
  size_t CountFree();

  const size_t entry_size_;
  const size_t stride_;
  const PoolOptions options_;

  // Segment k holds the nodes 2^k to 2^(k+1) - 1, so growing moves none. A segment is written
  // before any of its indices is pushed, and read only after one of them was seen in `top_`.
  std::array<std::vector<Node>, 32> segments_;

  mutable Mutex growth_mutex_;
  std::vector<Block> blocks_ ABSL_GUARDED_BY(growth_mutex_);
  size_t capacity_ ABSL_GUARDED_BY(growth_mutex_) = 0;
  absl::Status growth_failure_ ABSL_GUARDED_BY(growth_mutex_);

  // The top node's index, under a count of changes. The count defeats ABA, unless a thread sleeps
  // between its load and its exchange for an exact multiple of 2^32 changes.
  alignas(64) std::atomic<uint64_t> top_ = kNoNode;
};

}  // namespace weft
