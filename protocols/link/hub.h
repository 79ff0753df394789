#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "protocols/link/port.h"

namespace weft::link {

class Link;

struct Options {
  std::string device_name;
  Port::Limits limits;
  // Whether the last rail is a standby.
  bool has_standby;
  // Whether control packets may change connection, and so overtake data that shares theirs.
  bool may_renew;
  // Zero means never, for both.
  Duration peer_timeout;
  Duration stall_warning;
};

// What the parts of a link share.
struct Hub {
  const std::string& NameOf(uint8_t rail) const { return rails[rail]->nic().name; }
  bool over_ip() const { return rails.front()->nic().profile.over_ip; }

  Link& link;
  const fabric::Rails& rails;
  const Options options;
  Log& log;
  Meter& meter;
  const EndpointId id;
  // The thread that is inside is NCCL's, and not the keeper.
  bool may_call_cuda = true;
  BufferStock stock;
  std::vector<std::unique_ptr<Port>> ports;
  // Of our data endpoints.
  std::array<Epoch, kMostRails> epochs{};
  // A peer that was lost without a goodbye stays, as a new channel to it would be out of step.
  // Ordered, so that what is done for each happens in an order that can be replayed.
  absl::btree_map<EndpointId, std::shared_ptr<Peer>> peers;
};

}  // namespace weft::link
