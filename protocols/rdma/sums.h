#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/rdma/requests.h"

namespace weft::rdma {

absl::Status ChecksumMismatch(size_t size, const fabric::Rail& rail);

// Keeps the checksums of written stripes until their whole message has landed. Not thread-safe.
class Sums {
 public:
  // Returns false if the stripe names an unknown rail, or the message has too many stripes.
  [[nodiscard]] bool Note(const Landing& landing, const PieceSum& piece,
                          const fabric::Rails& rails);
  // Requires that the whole message has arrived and fits its buffer.
  absl::Status Verify(const Landing& landing, const fabric::Rails& rails);
  void Forget(const Landing& landing) { pieces_.erase(&landing); }

 private:
  absl::flat_hash_map<const Landing*, std::vector<PieceSum>> pieces_;
};

}  // namespace weft::rdma
