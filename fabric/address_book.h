#pragma once

#include <rdma/fi_domain.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "core/pinned.h"
#include "fabric/nic.h"
#include "fabric/objects.h"

namespace weft::fabric {

// A reference-counted address vector (AV) that inserts each address once: providers disagree on
// what a duplicate insert does, and shm holds only 256 addresses. Not thread-safe.
class AddressBook : Pinned {
  struct Slot {
    fi_addr_t index;
    size_t routes;
  };
  using Slots = absl::node_hash_map<std::string, Slot>;

 public:
  // A reference to one peer's AV entry. Keep it until no operation to that peer is pending.
  class Route {
   public:
    Route(const Route& other) : Route(other.book_, *other.slot_) {}
    Route(Route&& other) noexcept
        : book_(other.book_), slot_(std::exchange(other.slot_, nullptr)) {}
    Route& operator=(Route&&) = delete;
    ~Route() {
      if (slot_ != nullptr) book_.Drop(*slot_);
    }

    // Changes on MigrateTo.
    fi_addr_t index() const { return slot_->second.index; }

   private:
    friend AddressBook;
    Route(AddressBook& book, Slots::value_type& slot) : book_(book), slot_(&slot) {
      ++slot.second.routes;
    }

    AddressBook& book_;
    Slots::value_type* slot_;
  };

  // Peer addresses are validated against the size of `local_address`.
  AddressBook(const Library& library, fid_av& vector, const Nic& nic, Address own)
      : library_(library), vector_(&vector), nic_(nic), own_(std::move(own)) {}

  const Address& own() const { return own_; }
  absl::StatusOr<Route> Resolve(const Address& address);
  // Reinserts all referenced addresses into another endpoint's empty AV. On failure, every AvEntry
  // is unchanged.
  absl::Status MoveTo(fid_av& vector, Address own);
  // Call before the fid_av closes. Each AvEntry survives, but is unusable until MigrateTo.
  void Detach() { vector_ = nullptr; }
  // Returns every inserted address, in the order that is safe for removal.
  std::vector<fi_addr_t> Indices() const;
  // Formats `address` for messages.
  std::string Describe(const Address& address) const;

 private:
  absl::Status Validate(const Address& address) const;
  absl::StatusOr<fi_addr_t> Insert(fid_av& vector, const Address& address) const;
  void Drop(Slots::value_type& slot);

  const Library& library_;
  // Null between Detach and MigrateTo.
  fid_av* vector_;
  const Nic& nic_;
  Address own_;
  Slots slots_;
};

}  // namespace weft::fabric
