#include "tests/sim/provider/address_vector.h"

#include <sys/socket.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/delivery.h"

namespace weft::sim {
namespace {

// Can pass for a sockaddr_in. The padding exposes a truncated address.
struct WireAddress {
  WireAddress() { padding.fill(0x5a); }

  uint16_t family = AF_INET;
  uint16_t nic = 0;
  EndpointId endpoint{};
  std::array<uint8_t, kMaxAddressSize - 8> padding;
};

std::optional<SimAddress> ParseAddress(const void* bytes) {
  const WireAddress valid;
  WireAddress address;
  std::memcpy(static_cast<void*>(&address), bytes, Model().address_size);
  if (address.family != valid.family || address.padding != valid.padding ||
      address.nic >= State().nic_count) {
    return std::nullopt;
  }
  return SimAddress{address.nic, address.endpoint};
}

fi_addr_t AvInsertOne(AddressVector& av, const void* address) {
  const std::optional<SimAddress> sim_address = ParseAddress(address);
  if (!sim_address || State().network.injected_errors(av.domain->nic).addresses)
    return FI_ADDR_NOTAVAIL;
  bool& present = av.present[sim_address->endpoint];
  if (present) {
    Reject(FI_EINVAL, "an address is inserted twice");
    return FI_ADDR_NOTAVAIL;
  }
  present = true;
  fi_addr_t index = av.entries.size();
  if (!av.free_indices.empty()) {
    index = av.free_indices.back();
    av.free_indices.pop_back();
  }
  av.entries.emplace(index, AddressVector::Entry{*sim_address, ++av.inserted});
  return index;
}

int AvInsert(fid_av* handle, const void* addresses, size_t count, fi_addr_t* indices, uint64_t,
             void*) {
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const fi_addr_t index =
        AvInsertOne(static_cast<AddressVector&>(*handle),
                    static_cast<const std::byte*>(addresses) + i * Model().address_size);
    if (indices != nullptr) indices[i] = index;
    if (index != FI_ADDR_NOTAVAIL) ++inserted;
  }
  return inserted;
}

// When two addresses share a queue pair number, efa before 2.6 mistakes the removal of the older
// for that of the newer, and then crashes when the newer is removed.
void CheckOrderOfRemoval(const AddressVector& av, fi_addr_t index, fi_addr_t first_left) {
  const EndpointId removed = av.entries.at(index).address.endpoint;
  const QueuePair* pair = Find(State().queue_pair_of, removed);
  if (pair == nullptr) return;
  for (const auto& [other, entry] : av.entries) {
    const QueuePair* other_pair = Find(State().queue_pair_of, entry.address.endpoint);
    if (other < first_left || entry.serial <= av.entries.at(index).serial ||
        other_pair == nullptr || *other_pair != *pair)
      continue;
    Reject(FI_EINVAL, "the provider crashes, as a queue pair's older address is removed first");
    return;
  }
}

int AvRemove(fid_av* handle, fi_addr_t* indices, size_t count, uint64_t) {
  auto& av = static_cast<AddressVector&>(*handle);
  for (const fi_addr_t index : std::span(indices, count)) {
    const AddressVector::Entry* entry = Find(av.entries, index);
    if (entry == nullptr) return Reject(FI_EINVAL, "there is no address %" PRIu64, index);
    if (Model().has_efa_protocols()) {
      for (const auto& [id, endpoint] : State().endpoints) {
        if (endpoint->av.get() == &av) DropPeer(*endpoint, entry->address.endpoint);
      }
    } else if (entry->pending != 0) {
      return Reject(FI_EBUSY, "an address is removed under %zu pending operations", entry->pending);
    }
    CheckOrderOfRemoval(av, index, 0);
    Disconnect(av, entry->address.endpoint);
    av.present[entry->address.endpoint] = false;
    if (Model().family != Family::kEfa) av.present.erase(entry->address.endpoint);
    av.entries.erase(index);
    ++State().network.counters(av.domain->nic).addresses_removed;
    av.free_indices.push_back(index);
  }
  return 0;
}

const char* AvStraddr(fid_av*, const void* address, char* text, size_t* size) {
  const std::optional<SimAddress> sim_address = ParseAddress(address);
  const int length =
      sim_address ? std::snprintf(text, *size, "sim://%s%d/%u", Model().domain_prefix,
                                  sim_address->nic, static_cast<uint32_t>(sim_address->endpoint))
                  : std::snprintf(text, *size, "sim://malformed");
  *size = static_cast<size_t>(length) + 1;
  return text;
}

// Closing an AV removes its remaining addresses, from the lowest index up.
int CloseAv(fid* handle) {
  const auto& av = As<AddressVector>(handle);
  for (const auto& [index, entry] : av.entries) CheckOrderOfRemoval(av, index, index);
  return CloseUnused<AddressVector>(handle, "an address vector");
}

constexpr fi_ops kAvFidOps = {sizeof(fi_ops), Locked<CloseAv>, NotSimulated, NotSimulated,
                              NotSimulated};
constexpr fi_ops_av kAvOps = {
    .size = sizeof(fi_ops_av),
    .insert = Locked<AvInsert>,
    .insertsvc = NotSimulated,
    .insertsym = NotSimulated,
    .remove = Locked<AvRemove>,
    .lookup = NotSimulated,
    .straddr = AvStraddr,
};

}  // namespace

int OpenAddressVector(fid_domain* domain, fi_av_attr*, fid_av** out, void* context) {
  auto av = std::make_unique<AddressVector>();
  av->ops = MutableOps(kAvOps);
  av->domain = UseOf(static_cast<Domain&>(*domain));
  return ReturnFid(std::move(av), {FI_CLASS_AV, context, MutableOps(kAvFidOps)}, out);
}

void AssignQueuePair(const Endpoint& endpoint) {
  if (Model().family != Family::kEfa || !IsEnabled(Hazard::kUnsafeClose) ||
      SimulatedRelease() >= FI_VERSION(2, 6))
    return;
  SimState& state = State();
  QueuePair pair{endpoint.address.nic, endpoint.domain->process, 0};
  const auto is_taken = [&](const auto& open) {
    const QueuePair* other_pair = Find(state.queue_pair_of, open.first);
    return other_pair != nullptr && *other_pair == pair;
  };
  while (std::ranges::any_of(state.endpoints, is_taken)) ++pair.number;
  state.queue_pair_of.emplace(endpoint.address.endpoint, pair);
}

int EncodeAddress(SimAddress sim_address, void* address, size_t* size) {
  WireAddress own;
  own.nic = static_cast<uint16_t>(sim_address.nic);
  own.endpoint = sim_address.endpoint;
  const size_t length = std::min(*size, Model().address_size);
  if (length != 0) std::memcpy(address, &own, length);
  *size = Model().address_size;
  return length < *size ? -FI_ETOOSMALL : 0;
}

}  // namespace weft::sim
