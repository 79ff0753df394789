#include "tests/sim/provider/addresses.h"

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
struct Address {
  Address() { filling.fill(0x5a); }

  uint16_t family = AF_INET;
  uint16_t nic = 0;
  EndpointId endpoint{};
  std::array<uint8_t, kLongestAddress - 8> filling;
};

std::optional<Place> PlaceOf(const void* bytes) {
  const Address sound;
  Address address;
  std::memcpy(static_cast<void*>(&address), bytes, Rules().address_size);
  if (address.family != sound.family || address.filling != sound.filling ||
      address.nic >= TheWorld().nic_count) {
    return std::nullopt;
  }
  return Place{address.nic, address.endpoint};
}

fi_addr_t InsertOne(AddressVector& vector, const void* address) {
  const std::optional<Place> place = PlaceOf(address);
  if (!place || TheWorld().network.refusals(vector.domain->nic).addresses) return FI_ADDR_NOTAVAIL;
  bool& present = vector.present[place->endpoint];
  if (present) {
    Reject(FI_EINVAL, "an address is inserted twice");
    return FI_ADDR_NOTAVAIL;
  }
  present = true;
  fi_addr_t index = vector.slots.size();
  if (!vector.free_slots.empty()) {
    index = vector.free_slots.back();
    vector.free_slots.pop_back();
  }
  vector.slots.emplace(index, AddressVector::Slot{*place, ++vector.inserted});
  return index;
}

int Insert(fid_av* handle, const void* addresses, size_t count, fi_addr_t* indices, uint64_t,
           void*) {
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const fi_addr_t index =
        InsertOne(static_cast<AddressVector&>(*handle),
                  static_cast<const std::byte*>(addresses) + i * Rules().address_size);
    if (indices != nullptr) indices[i] = index;
    if (index != FI_ADDR_NOTAVAIL) ++inserted;
  }
  return inserted;
}

// When two addresses share a queue pair number, efa before 2.6 mistakes the removal of the older
// for that of the newer, and then crashes when the newer is removed.
void CheckOrderOfRemoval(const AddressVector& vector, fi_addr_t index, fi_addr_t first_left) {
  const EndpointId removed = vector.slots.at(index).place.endpoint;
  const QueuePair* pair = Find(TheWorld().queue_pair_of, removed);
  if (pair == nullptr) return;
  for (const auto& [other, slot] : vector.slots) {
    const QueuePair* its = Find(TheWorld().queue_pair_of, slot.place.endpoint);
    if (other < first_left || slot.serial <= vector.slots.at(index).serial || its == nullptr ||
        *its != *pair)
      continue;
    Reject(FI_EINVAL, "the provider crashes, as a queue pair's older address is removed first");
    return;
  }
}

int Remove(fid_av* handle, fi_addr_t* indices, size_t count, uint64_t) {
  auto& vector = static_cast<AddressVector&>(*handle);
  for (const fi_addr_t index : std::span(indices, count)) {
    const AddressVector::Slot* slot = Find(vector.slots, index);
    if (slot == nullptr) return Reject(FI_EINVAL, "there is no address %" PRIu64, index);
    if (Rules().has_efa_protocols()) {
      for (const auto& [id, endpoint] : TheWorld().endpoints) {
        if (endpoint->addresses.get() == &vector) DropPeer(*endpoint, slot->place.endpoint);
      }
    } else if (slot->pending != 0) {
      return Reject(FI_EBUSY, "an address is removed under %zu pending operations", slot->pending);
    }
    CheckOrderOfRemoval(vector, index, 0);
    Disconnect(vector, slot->place.endpoint);
    vector.present[slot->place.endpoint] = false;
    if (Rules().family != Family::kEfa) vector.present.erase(slot->place.endpoint);
    vector.slots.erase(index);
    ++TheWorld().network.counters(vector.domain->nic).addresses_removed;
    vector.free_slots.push_back(index);
  }
  return 0;
}

const char* Describe(fid_av*, const void* address, char* text, size_t* size) {
  const std::optional<Place> place = PlaceOf(address);
  const int length = place ? std::snprintf(text, *size, "sim://%s%d/%u", Rules().domain_prefix,
                                           place->nic, static_cast<uint32_t>(place->endpoint))
                           : std::snprintf(text, *size, "sim://malformed");
  *size = static_cast<size_t>(length) + 1;
  return text;
}

// Closing an AV removes its remaining addresses, from the lowest index up.
int CloseVector(fid* handle) {
  const auto& vector = As<AddressVector>(handle);
  for (const auto& [index, slot] : vector.slots) CheckOrderOfRemoval(vector, index, index);
  return CloseUnused<AddressVector>(handle, "an address vector");
}

constexpr fi_ops kVectorBase = {sizeof(fi_ops), Locked<CloseVector>, NotSimulated, NotSimulated,
                                NotSimulated};
constexpr fi_ops_av kVectorOperations = {
    .size = sizeof(fi_ops_av),
    .insert = Locked<Insert>,
    .insertsvc = NotSimulated,
    .insertsym = NotSimulated,
    .remove = Locked<Remove>,
    .lookup = NotSimulated,
    .straddr = Describe,
};

}  // namespace

int OpenAddressVector(fid_domain* domain, fi_av_attr*, fid_av** out, void* context) {
  auto vector = std::make_unique<AddressVector>();
  vector->ops = Table(kVectorOperations);
  vector->domain = UseOf(static_cast<Domain&>(*domain));
  return HandOut(std::move(vector), {FI_CLASS_AV, context, Table(kVectorBase)}, out);
}

void AssignQueuePair(const Endpoint& endpoint) {
  if (Rules().family != Family::kEfa || !IsOn(Hazard::kUnsafeClose) ||
      Release() >= FI_VERSION(2, 6))
    return;
  World& world = TheWorld();
  QueuePair pair{endpoint.place.nic, endpoint.domain->process, 0};
  const auto has_it = [&](const auto& open) {
    const QueuePair* its = Find(world.queue_pair_of, open.first);
    return its != nullptr && *its == pair;
  };
  while (std::ranges::any_of(world.endpoints, has_it)) ++pair.number;
  world.queue_pair_of.emplace(endpoint.place.endpoint, pair);
}

int WriteAddress(Place place, void* address, size_t* size) {
  Address own;
  own.nic = static_cast<uint16_t>(place.nic);
  own.endpoint = place.endpoint;
  const size_t room = std::min(*size, Rules().address_size);
  if (room != 0) std::memcpy(address, &own, room);
  *size = Rules().address_size;
  return room < *size ? -FI_ETOOSMALL : 0;
}

}  // namespace weft::sim
