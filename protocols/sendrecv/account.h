#pragma once

#include <cstdint>
#include <memory>

#include "core/fifo.h"
#include "protocols/credits.h"
#include "protocols/link/peer.h"

namespace weft::sendrecv {

class Receiver;

// What all comms with one peer have in common, in both directions.
struct Account {
  explicit Account(link::Peer& with) : peer(with.shared_from_this()) {}

  const std::shared_ptr<link::Peer> peer;

  // Sending.
  Credits credits;
  // Apart from the path's, so that refused data never holds up control traffic.
  link::RetryPacer pacer;

  // Receiving: the comms with receives that the peer has not been told of.
  Fifo<Receiver*> unreported;
  int32_t receives_until_report = 0;
  bool report_due = false;
};

}  // namespace weft::sendrecv
