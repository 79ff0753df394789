#include "protocols/rdma/workspace.h"

#include <algorithm>

#include "protocols/protocol.h"

namespace weft::rdma {
namespace {

link::Features OwnFeatures(const fabric::Nic& nic, const Settings& settings) {
  using enum fabric::Profile::Immediate;
  const link::Features chosen =
      (settings.eager_max_size ? kEagerFeature : 0) | (settings.checksum ? kChecksumFeature : 0);
  const size_t width = nic.info->domain_attr->cq_data_size;
  if (nic.profile.immediate == kInMessage) return chosen | kWideImmediateFeature;
  if (nic.profile.immediate == kUnsupported || width < sizeof(uint32_t)) return chosen;
  if (width >= sizeof(uint64_t)) return chosen | kWideImmediateFeature;
  return nic.profile.immediate == kWithLength ? chosen | kNarrowImmediateFeature : chosen;
}

// Ids are limited so that immediates cannot overrun the CQ. Without delivery-complete writes, every
// write needs an id; but there ofi_rxm protects the CQ.
size_t MostSlots(const Facilities& facilities) {
  return facilities.rails.front()->nic().profile.confirms_delivery
             ? MostImmediatesAwaited(facilities.settings.cq_size)
             : SIZE_MAX;
}

Terms OwnTerms(const fabric::Nic& nic, const Settings& settings) {
  const auto largest_eager = std::min<uint64_t>(
      {settings.eager_max_size.value_or(0), settings.unexpected_max_size, nic.profile.packet_size});
  return {static_cast<uint32_t>(std::min<uint64_t>(settings.unexpected_max_count, kMostCredits)),
          static_cast<uint32_t>(largest_eager), nic.abilities.reaches_gpus()};
}

template <typename T>
absl::StatusOr<Freelist<T>> MakeList(size_t trailing_bytes = 0) {
  return Freelist<T>::Create({.initial = 64, .step = 64, .trailing_bytes = trailing_bytes});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(const Facilities& facilities) {
  const fabric::Nic& nic = facilities.rails.front()->nic();
  const Terms terms = OwnTerms(nic, facilities.settings);
  WEFT_ASSIGN_OR_RETURN(auto outgoing, MakeList<Outgoing>());
  WEFT_ASSIGN_OR_RETURN(auto incoming, MakeList<Incoming>());
  WEFT_ASSIGN_OR_RETURN(auto landings, MakeList<Landing>());
  WEFT_ASSIGN_OR_RETURN(auto parcels, MakeList<Parcel>(terms.largest_eager));
  WEFT_ASSIGN_OR_RETURN(auto pieces, MakeList<Writer::Piece>());
  return std::make_unique<Workspace>(
      facilities, OwnFeatures(nic, facilities.settings), terms,
      Lists{std::move(outgoing), std::move(incoming), std::move(landings), std::move(parcels),
            std::move(pieces)});
}

Workspace::Workspace(const Facilities& lent, link::Features own_features, Terms own_terms,
                     Lists lists)
    : facilities(lent),
      features(own_features),
      terms(own_terms),
      outgoing(std::move(lists.outgoing)),
      incoming(std::move(lists.incoming)),
      landings(std::move(lists.landings)),
      parcels(std::move(lists.parcels)),
      writing{lent, Pool<Writer::Piece>(std::move(lists.pieces))},
      slots(MostSlots(lent)) {}

}  // namespace weft::rdma
