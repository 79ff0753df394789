#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/clock.h"
#include "core/log.h"

namespace weft {

// Variable names and their values.
using Environment = std::map<std::string, std::string, std::less<>>;

Environment ReadProcessEnvironment();

enum class ProtocolChoice { kAuto, kSendrecv, kRdma };

// Defaults, limits and meanings are in the table in settings_table.cc.
struct Settings {
  ProtocolChoice protocol{};
  std::string libfabric;
  std::vector<std::string> exclude_tcp_if;
  bool use_ipv6_tcp{};
  Duration peer_timeout{};
  Duration stall_warning{};
  bool standby{};
  bool checksum{};
  uint64_t unexpected_max_count{};
  uint64_t unexpected_max_size{};
  uint64_t rails{};
  uint64_t max_recvs{};
  // Nothing where no message may be sent eagerly.
  std::optional<uint64_t> eager_max_size;
  uint64_t min_stripe_size{};
  bool mr_cache_disable{};
  uint64_t cq_size{};
  uint64_t cq_read_count{};
  double net_latency{};

  // Variables that belong to libfabric and NCCL, and that Weft honours too.
  std::string fi_provider;
  std::string fi_tcp_iface;
  std::string fi_tcp_max_saved;
  std::string nccl_socket_ifname;
};

// Fails with every bad value and what is allowed for it. Warns once of each unknown name.
absl::StatusOr<Settings> ReadSettings(const Environment& environment, Log& log);

// The text of docs/settings.md.
std::string SettingsReference();

}  // namespace weft
