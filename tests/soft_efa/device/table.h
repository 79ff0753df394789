#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace weft::soft_efa {

// Numbered objects. Add takes the lowest free number, so a stale number soon names another object.
template <typename T>
class Table {
 public:
  uint32_t NextNumber() const { return free_.empty() ? size() : *free_.begin(); }
  uint32_t Add(T object) {
    const uint32_t number = NextNumber();
    free_.erase(number);
    objects_.emplace(number, std::move(object));
    return number;
  }
  void Remove(uint32_t number) {
    if (objects_.erase(number) != 0) free_.insert(number);
  }

  // Returns null if no object has that number.
  const T* Find(uint32_t number) const {
    const auto found = objects_.find(number);
    return found == objects_.end() ? nullptr : &found->second;
  }
  T* Find(uint32_t number) { return objects_.contains(number) ? &at(number) : nullptr; }
  T& at(uint32_t number) { return objects_.at(number); }

  template <typename Predicate>
  std::vector<uint32_t> Where(Predicate predicate) const {
    std::vector<uint32_t> numbers;
    for (const auto& [number, object] : objects_) {
      if (predicate(object)) numbers.push_back(number);
    }
    return numbers;
  }

  uint32_t size() const { return static_cast<uint32_t>(objects_.size()); }
  auto begin() { return objects_.begin(); }
  auto end() { return objects_.end(); }
  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  std::map<uint32_t, T> objects_;
  std::set<uint32_t> free_;
};

}  // namespace weft::soft_efa
