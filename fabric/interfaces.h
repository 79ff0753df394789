#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/settings.h"
#include "fabric/rejection.h"

namespace weft::fabric {

// One IP address of one network interface.
struct InterfaceAddress {
  std::string name;
  bool ipv6 = false;
  bool link_local = false;
  bool loopback = false;
  bool running = true;
  bool bridge = false;
};

// Fills in what the kernel says of `address.name`: loopback, running and bridge.
void InspectInterface(InterfaceAddress& address);

// Neither loopback, link-local, a bridge, nor a container network.
bool IsOrdinary(const InterfaceAddress& address);
bool UserNamesInterfaces(const Settings& settings);
// Empty if nothing speaks against the address by itself.
std::string ObjectionTo(const InterfaceAddress& address, const Settings& settings);

// The indices of the addresses to use, one per NIC. An interface that the user names is taken
// whatever its kind; otherwise only those of the best kind present. Fails with the reason that
// each one was passed over; otherwise adds those that were to `rejected`.
absl::StatusOr<std::vector<size_t>> ChooseInterfaces(const std::vector<InterfaceAddress>& addresses,
                                                     const Settings& settings,
                                                     Rejections* rejected = nullptr);

}  // namespace weft::fabric
