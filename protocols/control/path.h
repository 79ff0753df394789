#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "core/check.h"
#include "fabric/ofi/address_vector.h"
#include "fabric/ofi/tcp_connect_probe.h"
#include "protocols/control/path_health.h"
#include "protocols/control/post_backoff.h"

namespace weft::control {

struct AuxEndpoint;

// What it takes to send over one path. Its PathHealth says whether that works.
struct Path : NonMovable {
  // Replaces `control` for sending once the control endpoint's own connection has been stuck.
  struct AuxRoute {
    AuxEndpoint* aux;
    fi_addr_t index;
  };

  Path(PathHealth& path_health, fabric::AddressVector::AvEntry av_entry)
      : rails(path_health.rails()), health(path_health), control(std::move(av_entry)) {}

  // Every path that is up has a data address.
  const fabric::AddressVector::AvEntry& data_av_entry() const {
    if (!data) [[unlikely]] {
      CheckFailed("an active path has a data address", std::source_location::current());
    }
    return *data;
  }

  const RailPair rails;
  PathHealth& health;
  const fabric::AddressVector::AvEntry control;
  // Set by Peer, once a hello or hello-ack has arrived over this path.
  std::optional<fabric::AddressVector::AvEntry> data;

  // Written by ControlEndpoint. The backoff applies to control packets only.
  AuxRoute aux_route{};
  PostBackoff backoff;
  bool probe_posted = false;

  // Written by Prober. A path has at most one probe that is queued or posted, and one queued reply.
  bool probe_queued = false;
  bool reply_queued = false;
  ProbeRound round_to_echo;

  // Written by HealthMonitor.
  std::unique_ptr<fabric::TcpConnectProbe> tcp_probe;
};

}  // namespace weft::control
