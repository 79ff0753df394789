#include "cli/doctor/matching.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/doctor/findings.h"
#include "protocols/link/handle.h"
#include "protocols/link/pairing.h"

namespace weft::doctor {
namespace {

link::Dialect DialectOf(const Checkup& node) {
  return {link::ProtocolId{node.protocol}, node.max_receives, node.ll_protocols};
}

}  // namespace

bool CanTalk(const Checkup& node, const Checkup& peer) {
  return node.started() && peer.started() && node.provider == peer.provider &&
         node.protocol == peer.protocol;
}

Findings Differences(const Checkup& node, const Checkup& peer) {
  Findings findings;
  if (!node.started() || !peer.started()) return findings;
  // A connect handle carries only the first 15 characters of the provider's name.
  const link::Handle handle{.dialect = DialectOf(peer), .provider = peer.provider.substr(0, 15)};
  absl::Status fit = link::CheckProvider(handle, DialectOf(node), node.provider);
  fit.Update(link::CheckDialect(DialectOf(peer), DialectOf(node)));
  if (!fit.ok()) findings.push_back(FindingFrom(Finding::Severity::kProblem, fit.message(), ""));

  const auto compare = [&findings](std::string_view what, const auto& here, const auto& there,
                                   const char* fix) {
    if (here == there) return;
    findings.push_back({Finding::Severity::kAdvice,
                        absl::StrCat(what, " is ", here, " here and ", there, " on the peer"),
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

std::vector<NicPair> PairUp(std::span<const KeptNic> ones, std::span<const KeptNic> others) {
  // A rail index has 8 bits.
  ones = ones.first(std::min<size_t>(ones.size(), UINT8_MAX));
  others = others.first(std::min<size_t>(others.size(), UINT8_MAX));
  const std::vector<link::RailPair> ranked =
      link::RankPairs(ones.size(), others.size(), [&](link::RailPair pair) {
        const std::string& subnet = ones[pair.local].subnet;
        return !subnet.empty() && subnet == others[pair.remote].subnet;
      });
  std::vector<link::RailPair> chosen = link::ChoosePairs(ranked, ones.size());
  for (const link::RailPair pair : ranked) {
    if (std::ranges::count(chosen, pair.remote, &link::RailPair::remote) == 0) {
      chosen.push_back(pair);
    }
  }
  std::ranges::stable_sort(chosen, {}, &link::RailPair::local);
  std::vector<NicPair> pairs;
  pairs.reserve(chosen.size());
  for (const link::RailPair pair : chosen) pairs.push_back({pair.local, pair.remote});
  return pairs;
}

}  // namespace weft::doctor
