#pragma once

#include <cstdint>
#include <vector>

#include "protocols/link/peer.h"

namespace weft::sendrecv {

class Receiver;

// The credit between this endpoint and one peer. Shared by all their comms, in both directions,
// because a provider limits unmatched messages per peer.
struct Account {
  explicit Account(link::Peer& with) : peer(with.shared_from_this()) {}

  const std::shared_ptr<link::Peer> peer;

  // Sending. The peer's first terms set the credits.
  bool funded = false;
  uint32_t credits = 0;
  // Apart from the path's, so that refused data never holds up control traffic.
  link::RetryPacer pacer;

  // Receiving: the comms with receives that the peer has not been told of.
  std::vector<Receiver*> unreported;
  int32_t receives_until_report = 0;
  bool report_due = false;
};

}  // namespace weft::sendrecv
