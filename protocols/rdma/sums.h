#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocols/rdma/requests.h"

namespace weft::rdma {

absl::Status ChecksumMismatch(size_t size, const fabric::Rail& rail);

// The checksums of written pieces, kept until their message is in its buffer. Not thread-safe.
class Sums {
 public:
  // False if it is malformed.
  [[nodiscard]] bool Note(const Landing& landing, const PieceSum& piece,
                          const fabric::Rails& rails);
  // For a landing whose message has come, and fits.
  absl::Status Verify(const Landing& landing, const fabric::Rails& rails);
  void Forget(const Landing& landing) { pieces_.erase(&landing); }

 private:
  absl::flat_hash_map<const Landing*, std::vector<PieceSum>> pieces_;
};

}  // namespace weft::rdma
