#include "fabric/profile.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace weft::fabric {
namespace {

constexpr uint64_t kUnlimited = UINT64_MAX;

using enum Profile::Immediate;

// Within one packet or one bounce buffer of every provider known.
constexpr Profile kUnknown = {"", 4, false, false, 64, 4096, 4096, false, kUnsupported};

// Above 16 KiB, cxi and ofi_rxm keep a message at its sender until the receive is posted.
constexpr auto kProfiles = std::to_array<Profile>({
    // provider, rank, only when named, over IP, unexpected count and size,
    // packet size, prefers rdma, immediate, truncation is harmful
    {"efa-direct", 0, false, false, 0, 0, 8192, true, kWithLength},
    {"efa", 1, false, false, kUnlimited, 16384, 8192, true, kWithLength},
    {"cxi", 2, false, false, 64, 16384, 8192, false, kUnsupported},
    {"verbs;ofi_rxm", 3, false, false, kUnlimited, 16384, 8192, true, kWithLength},
    {"tcp", 5, false, true, 64, kUnlimited, 65536, true},
    // Over sockets, ofi_rxm crashes if its endpoint closes within a peer's write with an immediate.
    {"tcp;ofi_rxm", 6, false, true, kUnlimited, 16384, 16384, true, kUnsupported, true},
    // These reach only this host. A target on shm fetches a write from its source, perhaps after
    // that has been given up, so only the writer can say that it was right.
    {"shm", 7, true, false, kUnlimited, 4096, 8192, true, kUnsupported, true},
    {"sm2", 8, true, false, 64, 2048},
    // These offer themselves on any Ethernet, but are deprecated, unfinished, or abort the process
    // when a peer is missing.
    {"psm3", 8, true, false, 64, 4096},
    {"net", 8, true, true, 0, 0},
    {"net;ofi_rxm", 9, true, true, kUnlimited, 16384, 16384, false, kUnsupported, true},
    {"sockets", 9, true, true, 64, 4096},
    {"udp;ofi_rxd", 9, true, true, 64, 1024},
    {"verbs;ofi_rxd", 9, true, false, 64, 1024},
});

uint64_t TcpSavedLimit(uint64_t usual, uint32_t libfabric_version, const Settings& settings) {
  if (uint64_t limit = 0; absl::SimpleAtoi(settings.fi_tcp_max_saved, &limit)) return limit;
  return libfabric_version < FI_VERSION(1, 19) ? 4 : usual;
}

}  // namespace

std::string_view ProviderOf(const fi_info& entry) {
  const fi_fabric_attr& fabric = *entry.fabric_attr;
  const bool direct = fabric.name != nullptr && std::string_view(fabric.name) == "efa-direct";
  return direct ? fabric.name : fabric.prov_name;
}

Profile ProfileOf(std::string_view provider, uint32_t libfabric_version, const Settings& settings) {
  const auto* known = std::ranges::find(kProfiles, provider, &Profile::provider);
  Profile profile = known == kProfiles.end() ? kUnknown : *known;
  profile.provider = provider;
  if (provider == "tcp") {
    profile.unexpected_count = TcpSavedLimit(profile.unexpected_count, libfabric_version, settings);
  }
  // Its 1024 entries serve posted receives and unmatched messages alike, and it stalls without one.
  if (provider == "shm" && libfabric_version < FI_VERSION(1, 20))
    profile.most_posted_receives = 640;
  if (provider == "verbs;ofi_rxm") {
    profile.confirms_delivery = false;
    if (libfabric_version < FI_VERSION(1, 18)) profile.immediate = kWithoutLength;
  }
  return profile;
}

bool IsNamed(std::string_view provider, std::string_view fi_provider) {
  if (fi_provider.starts_with('^')) return false;
  const std::vector<std::string> named =
      absl::StrSplit(absl::AsciiStrToLower(fi_provider), absl::ByAnyChar(",; "));
  const std::vector<std::string_view> layers = absl::StrSplit(provider, ';');
  return std::ranges::all_of(
      layers, [&](std::string_view layer) { return std::ranges::count(named, layer) != 0; });
}

}  // namespace weft::fabric
