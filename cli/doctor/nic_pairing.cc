#include "cli/doctor/nic_pairing.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/doctor/findings.h"
#include "protocols/control/connect_handle.h"
#include "protocols/control/pairing.h"

namespace weft::doctor {
namespace {

control::ProtocolParams ProtocolParamsOf(const NodeReport& node) {
  return {control::ProtocolId{node.protocol}, node.max_receives, node.ll_protocols};
}

}  // namespace

bool AreCompatible(const NodeReport& node, const NodeReport& peer) {
  return node.started() && peer.started() && node.provider == peer.provider &&
         node.protocol == peer.protocol;
}

Findings CompareNodes(const NodeReport& node, const NodeReport& peer) {
  Findings findings;
  if (!node.started() || !peer.started()) return findings;
  // A connect handle carries only the first 15 characters of the provider's name.
  const control::ConnectHandle handle{.params = ProtocolParamsOf(peer),
                                      .provider = peer.provider.substr(0, 15)};
  absl::Status compatible = control::CheckProvider(handle, ProtocolParamsOf(node), node.provider);
  compatible.Update(control::CheckProtocolParams(ProtocolParamsOf(peer), ProtocolParamsOf(node)));
  if (!compatible.ok())
    findings.push_back(FindingFrom(Finding::Severity::kProblem, compatible.message(), ""));

  const auto compare = [&findings](std::string_view what, const auto& local, const auto& remote,
                                   const char* fix) {
    if (local == remote) return;
    findings.push_back({Finding::Severity::kAdvice,
                        absl::StrCat(what, " is ", local, " here and ", remote, " on the peer"),
                        fix});
  };
  compare("Weft's version", node.weft_version, peer.weft_version, "install one release on both");
  compare("libfabric's version", node.libfabric.version, peer.libfabric.version,
          "install one release on both");
  compare("the number of NICs", node.nics.size(), peer.nics.size(),
          "if the hosts should be alike, see why one has left NICs out; WEFT_REQUIRE=nics=N makes "
          "that a problem");
  const auto on_or_off = [](bool on) { return std::string_view(on ? "on" : "off"); };
  compare("GPUDirect", on_or_off(node.gpu_direct), on_or_off(peer.gpu_direct),
          "see why it is off; WEFT_REQUIRE=gdr makes that a problem");
  return findings;
}

std::vector<NicPair> PairNics(std::span<const SelectedNic> client_nics,
                              std::span<const SelectedNic> server_nics) {
  // A rail index has 8 bits.
  client_nics = client_nics.first(std::min<size_t>(client_nics.size(), UINT8_MAX));
  server_nics = server_nics.first(std::min<size_t>(server_nics.size(), UINT8_MAX));
  const std::vector<control::RailPair> ranked =
      control::RankPairs(client_nics.size(), server_nics.size(), [&](control::RailPair pair) {
        const std::string& subnet = client_nics[Index(pair.local)].subnet;
        return !subnet.empty() && subnet == server_nics[Index(pair.remote)].subnet;
      });
  std::vector<control::RailPair> chosen = control::ChoosePairs(ranked, client_nics.size());
  for (const control::RailPair pair : ranked) {
    if (std::ranges::count(chosen, pair.remote, &control::RailPair::remote) == 0) {
      chosen.push_back(pair);
    }
  }
  std::ranges::stable_sort(chosen, {}, &control::RailPair::local);
  std::vector<NicPair> pairs;
  pairs.reserve(chosen.size());
  for (const control::RailPair pair : chosen)
    pairs.push_back({Index(pair.local), Index(pair.remote)});
  return pairs;
}

}  // namespace weft::doctor
