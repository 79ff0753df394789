#include "runtime/worker_table.h"

#include <algorithm>
#include <utility>

namespace weft {

WorkerTable::Ref::Ref(Ref&& other) noexcept
    : table_(std::exchange(other.table_, nullptr)),
      number_(other.number_),
      entry_(other.entry_),
      guard_(std::move(other.guard_)) {}

WorkerTable::Ref::~Ref() {
  if (table_ == nullptr) return;
  const LockGuard lock(table_->mutex_);
  guard_.Release();
}

bool WorkerTable::empty() {
  const LockGuard lock(mutex_);
  return slots_.empty();
}

WorkerTable::Ref WorkerTable::Add(Entry entry) {
  const LockGuard lock(mutex_);
  Slot& slot = slots_.emplace(++last_number_, Slot{std::move(entry)}).first->second;
  return {*this, last_number_, slot.entry, slot.refs};
}

std::optional<WorkerTable::Ref> WorkerTable::Find(Filter matches) {
  const LockGuard lock(mutex_);
  for (auto& [number, slot] : slots_) {
    if (!matches(slot.entry)) continue;
    slot.used = true;
    return Ref(*this, number, slot.entry, slot.refs);
  }
  return std::nullopt;
}

std::optional<WorkerTable::Ref> WorkerTable::After(uint64_t number) {
  const LockGuard lock(mutex_);
  const auto next = slots_.upper_bound(number);
  if (next == slots_.end()) return std::nullopt;
  return Ref(*this, next->first, next->second.entry, next->second.refs);
}

WorkerTable::Workers WorkerTable::Select(Filter matches) {
  Workers selected;
  const LockGuard lock(mutex_);
  for (const auto& [number, slot] : slots_) {
    if (matches(slot.entry)) selected.push_back(slot.entry.worker);
  }
  return selected;
}

WorkerTable::Workers WorkerTable::Remove(WorkerKey key) {
  Workers removed;
  const auto is_owned = [key](const Entry& entry) { return entry.key == key; };
  for (Backoff backoff; Find(is_owned); backoff.Wait()) {
    for (auto& worker : RemoveIf(is_owned)) removed.push_back(std::move(worker));
  }
  return removed;
}

WorkerTable::Workers WorkerTable::RemoveIf(Filter matches) {
  Workers removed;
  const LockGuard lock(mutex_);
  std::erase_if(slots_, [&](const auto& each) {
    if (each.second.refs.in_use() || !matches(each.second.entry)) return false;
    removed.push_back(each.second.entry.worker);
    return true;
  });
  return removed;
}

std::shared_ptr<Worker> WorkerTable::RemoveIfExpired(Ref ref, bool unused, Instant now,
                                                     Duration timeout) {
  const LockGuard lock(mutex_);
  ref.table_ = nullptr;
  ref.guard_.Release();
  Slot& slot = slots_.at(ref.number());
  if (std::exchange(slot.used, slot.refs.in_use()) || slot.used || !unused) slot.last_used = now;
  if (now - slot.last_used <= timeout) return nullptr;
  return std::move(slots_.extract(ref.number()).mapped().entry.worker);
}

}  // namespace weft
