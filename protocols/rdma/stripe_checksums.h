#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/rdma/requests.h"

namespace weft::rdma {

absl::Status ChecksumMismatch(size_t size, const fabric::Rail& rail);

// Keeps the checksums of written stripes until their whole message has landed. Not thread-safe.
class StripeChecksums {
 public:
  // Returns false if the stripe names an unknown rail, or the message has too many stripes.
  [[nodiscard]] bool Add(const PostedRecv& posted_recv, const StripeChecksum& stripe,
                         const control::LocalRails& rails);
  // Requires that the whole message has arrived and fits its buffer.
  absl::Status Verify(const PostedRecv& posted_recv, const control::LocalRails& rails);
  void Erase(const PostedRecv& posted_recv) { by_recv_.erase(&posted_recv); }

 private:
  absl::flat_hash_map<const PostedRecv*, std::vector<StripeChecksum>> by_recv_;
};

}  // namespace weft::rdma
