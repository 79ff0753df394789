#include "fabric/profile.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace weft::fabric {
namespace {

constexpr uint64_t kUnlimited = UINT64_MAX;

using enum Profile::Closing;
using enum Profile::Immediate;

constexpr Profile kEfa = {
    .provider = "efa",
    .hardware = Hardware::kEfa,
    .rank = 1,
    .prefers_rdma = true,
    .latency_microseconds = 75,
    .unexpected_count = kUnlimited,
    .unexpected_size = 16384,
    .packet_size = 8192,
    // The default queue sizes take 110 MB, and allocating that would delay a failover by a second.
    .data_queue_size = 1024,
    .immediate = kWithLength,
    .needs_event_queue = true,
    .keeps_addresses = true,
    .closing = kInBackground,
    .has_efa_options = true,
    .may_emulate_writes = true,
    .traffic_classes = 2,
    .low_latency_is_open = true,
    // Without the variable, efa aborts on fork unless rdma-core is recent too.
    .fork_safety = {.variables = {"FI_EFA_FORK_SAFE"}, .always = true},
};

constexpr Profile EfaDirect() {
  Profile direct = kEfa;
  direct.provider = "efa-direct";
  direct.rank = 0;
  direct.unexpected_count = direct.unexpected_size = 0;
  direct.may_emulate_writes = direct.keeps_addresses = false;
  direct.data_queue_size = SIZE_MAX;
  direct.closing = kAtOnce;
  return direct;
}

// Above 16 KiB, cxi and ofi_rxm keep a message at its sender until the receive is posted.
constexpr Profile kCxi = {
    .provider = "cxi",
    .hardware = Hardware::kCxi,
    .rank = 2,
    .unexpected_size = 16384,
    .packet_size = 8192,
    .native_atomics = true,
    .injects_badly_beside_gpus = true,
    .needs_to_shun_cuda = "GDRCopy, and libfabric 2.0 or HPE's 1.22",
    .meets_gpus_in_the_cpu = true,
    // Before 2.5, cxi maps nothing and reports success. NCCL passes multi-segment memory only to a
    // plugin that accepts dma-bufs.
    .fault_with_dma_bufs = "cxi would map only the first segment of one",
    .closing = kOnThread,
    .of_writes = Wholeness::kWords,
    // The NIC writes a matched message; an unexpected message is copied in one piece.
    .of_sends = Wholeness::kWords,
    .whole_only_with_gpu_direct = true,
    .traffic_classes = 5,
    .fork_safety = {.variables = {"CXI_FORK_SAFE", "CXI_FORK_SAFE_HP"}},
};

// Before 1.21, verbs resolves an unreachable peer within a post, for 2 s and under the endpoint's
// lock; before 1.19 it also never replaces a queue pair that has failed.
constexpr uint32_t kOldestVerbs = FI_VERSION(1, 21);

constexpr Profile kVerbs = {
    .provider = "verbs;ofi_rxm",
    .hardware = Hardware::kVerbs,
    .rank = 3,
    .oldest_release = kOldestVerbs,
    .prefers_rdma = true,
    .unexpected_count = kUnlimited,
    .unexpected_size = 16384,
    .packet_size = 8192,
    // With a shared receive queue, the provider mistakes a write with immediate data for a message.
    .immediate = kInMessage,
    .confirms_delivery = false,
    .needs_to_shun_cuda = "WEFT_PROTOCOL=rdma",
    .writes_without_cuda = true,
    // ofi_rxm's internal OFI_MR_NOCACHE. It invalidates a key when its MR closes even if the MR
    // cache is on, as it is when MPI has initialised libfabric first.
    .registration_flags = uint64_t{1} << 60,
    .needs_shared_receive_queue = true,
    .of_writes = Wholeness::kWords,
    .fork_safety = {.variables = {"RDMAV_FORK_SAFE"}},
};

// tcp gets no traffic class, because FI_TC_BULK_DATA would enable Nagle's algorithm.
constexpr Profile kTcp = {
    .provider = "tcp",
    .rank = 5,
    .over_ip = true,
    .prefers_rdma = true,
    .unexpected_size = kUnlimited,
    .packet_size = 65536,
    .immediate = kWithoutLength,
    .closing = kAfterItsSockets,
};

// tcp;ofi_rxm crashes if an endpoint closes during a peer's write with immediate data, so writes
// carry none.
constexpr Profile kLayeredTcp = {
    .provider = "tcp;ofi_rxm",
    .rank = 6,
    .over_ip = true,
    .prefers_rdma = true,
    .unexpected_count = kUnlimited,
    .unexpected_size = 16384,
    .packet_size = 16384,
    .truncation_is_harmful = true,
};

// In shm the target copies a write from the source buffer, possibly after the initiator has
// released it. Only the initiator knows that the data was valid, so writes carry no immediate data.
constexpr Profile kShm = {
    .provider = "shm",
    .rank = 7,
    .only_when_named = true,
    .prefers_rdma = true,
    .unexpected_count = kUnlimited,
    .packet_size = 8192,
    .truncation_is_harmful = true,
    .ignores_bad_keys = true,
    .closing = kWithNeighbours,
};

// For a provider that reaches only this host, or that appears on any Ethernet but is deprecated,
// unfinished, or aborts the process when a peer is missing.
constexpr Profile Unwanted(Profile profile) {
  profile.rank = 8;
  profile.only_when_named = true;
  return profile;
}

constexpr auto kProfiles = std::to_array<Profile>({
    kEfa,
    EfaDirect(),
    kCxi,
    kVerbs,
    kTcp,
    kLayeredTcp,
    kShm,
    Unwanted({.provider = "sm2", .unexpected_size = 2048}),
    Unwanted({.provider = "psm3"}),
    Unwanted({.provider = "net", .over_ip = true, .unexpected_count = 0, .unexpected_size = 0}),
    Unwanted({.provider = "net;ofi_rxm", .over_ip = true, .truncation_is_harmful = true}),
    Unwanted({.provider = "sockets", .over_ip = true}),
    Unwanted({.provider = "udp;ofi_rxd", .over_ip = true, .unexpected_size = 1024}),
    Unwanted(
        {.provider = "verbs;ofi_rxd", .oldest_release = kOldestVerbs, .unexpected_size = 1024}),
});

// If a sender dies partway through an unexpected message that tcp is saving, tcp frees an entry
// that is still on its list. So tcp gets no unexpected messages unless the user sets
// FI_TCP_MAX_SAVED.
uint64_t TcpSavedLimit(const Settings& settings) {
  uint64_t limit = 0;
  return absl::SimpleAtoi(settings.fi_tcp_max_saved, &limit) ? limit : 0;
}

}  // namespace

std::string_view ProviderOf(const fi_info& entry) {
  const fi_fabric_attr& fabric = *entry.fabric_attr;
  const bool direct = fabric.name != nullptr && std::string_view(fabric.name) == "efa-direct";
  return direct ? fabric.name : fabric.prov_name;
}

Profile ProfileOf(std::string_view provider, uint32_t libfabric_version, const Settings& settings) {
  const auto* known = std::ranges::find(kProfiles, provider, &Profile::provider);
  Profile profile = known == kProfiles.end() ? Profile() : *known;
  profile.provider = provider;
  // efa-direct crashes after a peer reuses a QP number, unless the newer address is removed first.
  if (provider == "efa-direct") profile.keeps_addresses = libfabric_version < FI_VERSION(2, 6);
  profile.closes_only_when_idle = provider == "efa" && libfabric_version < FI_VERSION(2, 2);
  if (provider == "tcp") profile.unexpected_count = TcpSavedLimit(settings);
  if (provider == "cxi" && libfabric_version < FI_VERSION(2, 2)) profile.unexpected_size = 4096;
  // Posted receives and unexpected messages share 1024 entries, and shm stalls if they run out.
  if (provider == "shm" && libfabric_version < FI_VERSION(1, 20))
    profile.most_posted_receives = 640;
  return profile;
}

const Profile& ProfileOf(Hardware hardware) {
  return *std::ranges::find(kProfiles, hardware, &Profile::hardware);
}

std::string_view FamilyOf(std::string_view provider) {
  return provider.substr(0, provider.find_first_of(";-"));
}

bool IsNamed(std::string_view provider, std::string_view fi_provider) {
  if (fi_provider.starts_with('^')) return false;
  const std::vector<std::string> named =
      absl::StrSplit(absl::AsciiStrToLower(fi_provider), absl::ByAnyChar(",; "));
  const std::vector<std::string_view> layers = absl::StrSplit(provider, ';');
  return std::ranges::all_of(
      layers, [&](std::string_view layer) { return std::ranges::count(named, layer) != 0; });
}

bool IsAllowed(std::string_view family, std::string_view fi_provider) {
  if (fi_provider.starts_with('^')) return !IsNamed(family, fi_provider.substr(1));
  return fi_provider.empty() || IsNamed(family, fi_provider);
}

std::optional<uint32_t> TrafficClassFor(int number, const Profile& profile) {
  constexpr int kFirst = FI_TC_BEST_EFFORT;
  if (number >= kFirst) number -= kFirst;
  if (number < 0 || number >= profile.traffic_classes) return std::nullopt;
  return kFirst + number;
}

}  // namespace weft::fabric
