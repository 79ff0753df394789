#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "protocols/control/control_endpoint.h"

namespace weft::control {

class ControlPlane;

struct Options {
  std::string device_name;
  ControlEndpoint::Limits limits;
  // Whether the last rail is a standby.
  bool has_standby;
  // Whether control packets may move to a new connection. They could then overtake data sent over
  // the old one.
  bool may_reconnect;
  // Zero disables either timeout.
  Duration peer_timeout;
  Duration stall_warning;
};

// State shared by the parts of a control plane.
struct Hub {
  const std::string& RailName(uint8_t rail) const { return rails[rail]->nic().name; }
  bool over_ip() const { return rails.front()->nic().profile.over_ip; }

  ControlPlane& control_plane;
  const fabric::Rails& rails;
  const Options options;
  Log& log;
  WorkerStats& stats;
  const WorkerId id;
  // False while the progress thread holds the worker's lock.
  bool may_call_cuda = true;
  BufferPool buffer_pool;
  std::vector<std::unique_ptr<ControlEndpoint>> endpoints;
  // The epochs of our data endpoints, by rail.
  std::array<Epoch, kMaxRails> epochs{};
  // A peer that was lost without a disconnect stays here, as a new channel's sequence numbers would
  // not match its own. The map is ordered so that simulated runs replay exactly.
  absl::btree_map<WorkerId, std::shared_ptr<Peer>> peers;
};

}  // namespace weft::control
