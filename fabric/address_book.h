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

// An address vector that holds each address once, for as long as it is needed: providers disagree
// on what inserting twice does, and shm has room for only 256. Not thread-safe.
class AddressBook : Pinned {
  struct Slot {
    fi_addr_t index;
    size_t routes;
  };
  using Slots = absl::node_hash_map<std::string, Slot>;

 public:
  // The way to one peer. Drop it only when no operation to that peer is pending.
  class Route {
   public:
    Route(const Route& other) : Route(other.book_, *other.slot_) {}
    Route(Route&& other) noexcept
        : book_(other.book_), slot_(std::exchange(other.slot_, nullptr)) {}
    Route& operator=(Route&&) = delete;
    ~Route() {
      if (slot_ != nullptr) book_.Drop(*slot_);
    }

    // It changes when the book moves.
    fi_addr_t index() const { return slot_->second.index; }

   private:
    friend AddressBook;
    Route(AddressBook& book, Slots::value_type& slot) : book_(book), slot_(&slot) {
      ++slot.second.routes;
    }

    AddressBook& book_;
    Slots::value_type* slot_;
  };

  // `own` shows what an address must look like.
  AddressBook(const Library& library, fid_av& vector, const Nic& nic, Address own)
      : library_(library), vector_(&vector), nic_(nic), own_(std::move(own)) {}

  const Address& own() const { return own_; }
  absl::StatusOr<Route> Resolve(const Address& address);
  // Goes on in another endpoint's empty vector, with every route; or fails, and stays as it is.
  absl::Status MoveTo(fid_av& vector, Address own);
  // The vector is about to close. Routes stay, but lead nowhere until MoveTo.
  void Detach() { vector_ = nullptr; }
  // Of all addresses in the vector, in the order in which they can be removed.
  std::vector<fi_addr_t> Indices() const;
  // For a person to read.
  std::string Describe(const Address& address) const;

 private:
  absl::Status Validate(const Address& address) const;
  absl::StatusOr<fi_addr_t> Insert(fid_av& vector, const Address& address) const;
  void Drop(Slots::value_type& slot);

  const Library& library_;
  // Null while it is detached.
  fid_av* vector_;
  const Nic& nic_;
  Address own_;
  Slots slots_;
};

}  // namespace weft::fabric
