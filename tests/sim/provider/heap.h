#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <vector>

// The simulator's allocator. It counts its bytes and reuses small blocks, so that a test can
// measure the plugin's memory use and allocation count. The simulator's lock guards all of it.

namespace weft::sim {

size_t HeldBytes();
void* AllocateCounted(size_t size);
void FreeCounted(void* block);
void* AllocatePooled(size_t size);
void FreePooled(void* block, size_t size);

template <typename T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <typename Other>
  explicit PoolAllocator(const PoolAllocator<Other>&) {}

  T* allocate(size_t count) { return static_cast<T*>(AllocatePooled(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { FreePooled(block, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

template <typename T>
using Vector = std::vector<T, PoolAllocator<T>>;
template <typename T>
using List = std::list<T, PoolAllocator<T>>;
// Ordered, so that iteration order never depends on memory addresses.
template <typename Key, typename Value>
using Map = std::map<Key, Value, std::less<>, PoolAllocator<std::pair<const Key, Value>>>;

template <typename Key, typename Value>
Value* Find(Map<Key, Value>& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

}  // namespace weft::sim
