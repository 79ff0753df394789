#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "protocols/rdma/wire.h"

namespace weft::rdma {

// Copies of the messages that have gone to one peer on credit, until it has said that it needs them
// no more. The number of each is that of its credit. Not thread-safe.
class Keepsakes {
 public:
  // At most kMostCredits are kept at once.
  Credit Keep(link::Token token, std::span<const std::byte> message);
  // Gives how many of those were kept.
  uint32_t Release(const CreditSet& credits);
  // Nothing unless that connection's message is kept, and has not been asked for before.
  std::optional<std::span<const std::byte>> Recall(link::Token token, Credit credit);

  // The connection's receiver has GPU memory, so its messages will probably be asked for.
  void ExpectRecalls(link::Token token);
  bool expects_recalls() const;

 private:
  struct Keepsake {
    // Nothing while it is free, or has been recalled.
    std::optional<link::Token> token;
    bool held = false;
    bool expected = false;
    std::vector<std::byte> bytes;
  };

  std::vector<Keepsake> all_;
  std::vector<Credit> free_;
};

}  // namespace weft::rdma
