#pragma once

#include <cstdint>
#include <memory>

#include "core/fifo.h"
#include "protocols/credits.h"
#include "protocols/link/peer.h"

namespace weft::sendrecv {

class Receiver;

// State shared by all comms with one peer, in both directions.
struct Account {
  explicit Account(link::Peer& with) : peer(with.shared_from_this()) {}

  const std::shared_ptr<link::Peer> peer;

  // Send side.
  Credits credits;
  // Separate from the path's backoff, so that a refused data send never delays control packets.
  link::RetryPacer pacer;

  // Receive side: the comms with posted receives that have not been reported to the peer.
  Fifo<Receiver*> unreported;
  int32_t receives_until_report = 0;
  bool report_due = false;
};

}  // namespace weft::sendrecv
