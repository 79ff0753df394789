#pragma once

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "core/raw_freelist.h"
#include "core/status.h"

namespace weft {

// A pool of T that grows by whole blocks and never shrinks. Entries never move and are reused in
// LIFO order. AddressSanitizer reports any access to a free entry.
//
// Thread-safe, and lock-free except during growth. Under contention the shared stack is no faster
// than a mutex, so the data path allocates through a Cache.
template <typename T>
class Freelist {
  using Node = RawFreelist::Node;

 public:
  class Cache;

  // Owns one entry and frees it on destruction, on any thread. Must not outlive the pool.
  class Handle {
   public:
    Handle() = default;
    Handle(Handle&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
    Handle& operator=(Handle&& other) noexcept {
      Handle dropped(std::exchange(node_, std::exchange(other.node_, nullptr)));
      return *this;
    }
    [[gnu::always_inline]] ~Handle() {
      if (node_ != nullptr) Free(*node_);
    }
    friend void swap(Handle& a, Handle& b) noexcept { std::swap(a.node_, b.node_); }

    explicit operator bool() const { return node_ != nullptr; }
    T* get() const { return node_ == nullptr ? nullptr : &**this; }
    T& operator*() const { return *std::launder(reinterpret_cast<T*>(node_->entry)); }
    T* operator->() const { return &**this; }

    // What `register_block` returned for this entry's block; null without that callback.
    BlockRegistration* registration() const { return node_->registration; }

    // Convert ownership to and from a raw pointer, for example to store it in a MsgBuff slot.
    [[nodiscard]] void* IntoRaw() && { return std::exchange(node_, nullptr); }
    static Handle FromRaw(void* raw) { return Handle(static_cast<Node*>(raw)); }

   private:
    friend Freelist;
    friend Cache;
    explicit Handle(Node* node) : node_(node) {}

    Node* node_ = nullptr;
  };

  // A private free list in front of the pool, without atomic operations. Not thread-safe. Its
  // handles may be destroyed on any thread, which frees their entries to the shared stack. The pool
  // counts cached entries as in use, so the cache must be destroyed first.
  class Cache : NonMovable {
   public:
    explicit Cache(Freelist& list) : pool_(*list.pool_) {}
    ~Cache() {
      while (top_ != nullptr) pool_.Push(*std::exchange(top_, top_->next_cached));
    }

    template <typename... Args>
    [[nodiscard]] Handle Allocate(Args&&... args) {
      if (top_ == nullptr) [[unlikely]] {
        return Construct(pool_.Pop(), std::forward<Args>(args)...);
      }
      return Construct(std::exchange(top_, top_->next_cached), std::forward<Args>(args)...);
    }

    // If true, the next Allocate succeeds without touching the shared stack.
    bool has_entry() const { return top_ != nullptr; }

    // `handle` must hold an entry of this pool.
    void ReleaseOwn(Handle handle) {
      Node& node = Destroy(*std::exchange(handle.node_, nullptr));
      node.next_cached = std::exchange(top_, &node);
    }

   private:
    RawFreelist& pool_;
    Node* top_ = nullptr;
  };

  static absl::StatusOr<Freelist> Create(PoolOptions options) {
    // Raises only a valid alignment, so that a bad one is still reported.
    if (options.alignment != 0 && alignof(T) % options.alignment == 0) {
      options.alignment = alignof(T);
    }
    WEFT_ASSIGN_OR_RETURN(auto pool, RawFreelist::Create(sizeof(T), std::move(options)));
    return Freelist(std::move(pool));
  }

  // Returns an empty handle if no entry is free and the pool cannot grow (see growth_failure); the
  // pool stays usable. Without arguments T is default-initialised, so buffers are not cleared.
  template <typename... Args>
  [[nodiscard]] Handle Allocate(Args&&... args) {
    return Construct(pool_->Pop(), std::forward<Args>(args)...);
  }

  absl::Status growth_failure() const { return pool_->growth_failure(); }
  size_t capacity() const { return pool_->capacity(); }

 private:
  explicit Freelist(std::unique_ptr<RawFreelist> pool) : pool_(std::move(pool)) {}

  // noexcept, because a throwing constructor would leak the entry.
  template <typename... Args>
  static Handle Construct(Node* node, Args&&... args) noexcept {
    if (node == nullptr) return {};
    RawFreelist::Unpoison(*node);
    if constexpr (sizeof...(Args) == 0) {
      ::new (node->entry) T;
    } else {
      ::new (node->entry) T(std::forward<Args>(args)...);
    }
    return Handle(node);
  }

  // A separate function, so that the inlined ~Handle is only a null check and a call.
  static void Free(Node& node) { node.pool->Push(Destroy(node)); }

  static Node& Destroy(Node& node) {
    std::destroy_at(std::launder(reinterpret_cast<T*>(node.entry)));
    RawFreelist::Poison(node);
    return node;
  }

  std::unique_ptr<RawFreelist> pool_;
};

}  // namespace weft
