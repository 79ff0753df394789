#pragma once

#include <memory>
#include <span>

#include "absl/container/btree_map.h"
#include "fabric/registrar.h"

namespace weft::fabric {

// Lets ranges share a provider registration that covers them. Thread-safe; look-up is logarithmic.
//
// It cannot see memory being unmapped, so it trusts only what a live claim vouches for: a region is
// offered while someone still claims all of it, and is closed with its last claim. A region that
// peers can reach serves only its own range, as its key would give them more than was asked.
class RegionCache : Pinned {
  struct Entry;

 public:
  // One holder's interest in a range. Must not outlive the cache.
  class Claim {
   public:
    Claim(Claim&& other) noexcept
        : cache_(other.cache_), entry_(std::move(other.entry_)), whole_(other.whole_) {}
    Claim& operator=(Claim&&) = delete;
    ~Claim() { Release().IgnoreError(); }

    const MemoryRegion& region() const;
    // As the destructor, but reports a failure to deregister.
    absl::Status Release();

   private:
    friend RegionCache;
    Claim(RegionCache& cache, std::shared_ptr<Entry> entry, bool whole)
        : cache_(cache), entry_(std::move(entry)), whole_(whole) {}

    RegionCache& cache_;
    // Shared by all claims on the region, which is the point of the cache.
    std::shared_ptr<Entry> entry_;
    bool whole_;
  };

  // With `share` off, every claim gets a region of its own.
  RegionCache(Registrar& registrar, uint64_t access, bool share)
      : registrar_(registrar), access_(access), share_(share) {}

  // `bytes` must not be empty. One cache serves either host or GPU memory.
  absl::StatusOr<Claim> Acquire(std::span<std::byte> bytes,
                                const std::optional<OnGpu>& on_gpu = {});

 private:
  std::shared_ptr<Entry> FindCovering(uintptr_t start, uintptr_t end)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Offer(const std::shared_ptr<Entry>& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // True for the region's last claim.
  bool Drop(Entry& entry, bool whole);

  Registrar& registrar_;
  const uint64_t access_;
  const bool share_;

  Mutex mutex_;
  // By start. None contains another, so the ends are in order too, and only the last region that
  // starts at or before a range can cover it.
  absl::btree_map<uintptr_t, std::shared_ptr<Entry>> offered_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::fabric
