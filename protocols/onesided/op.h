#pragma once

#include <optional>
#include <span>

#include "protocols/onesided/fragments.h"
#include "protocols/retries.h"

namespace weft::onesided {

// A put, get or atomic, as the caller gave it and once it has been checked.
struct Order {
  enum class Kind : uint8_t { kPut, kGet, kAtomic };

  Kind kind;
  // For an atomic, where its old value goes, if anywhere.
  Local local;
  Remote remote;
  const Callback& callback;
  // The atomic itself, or a put's signal.
  Atomic atomic;
  const Remote* signal_word = nullptr;
  bool strong = false;
  // Stands in for a local buffer that the NIC cannot use.
  Fragment bounce;
  // For an atomic that the NIC applies.
  Fragment words;
};

class Initiator;

// The same, from its acceptance until its end.
struct Op : Pinned {
  using Kind = Order::Kind;
  struct Place {
    explicit Place(const Remote& remote) : key(remote.key), address(remote.address) {}

    Key key;
    uint64_t address;
  };
  // The mover's notes.
  struct Motion {
    size_t cut = 0;
    uint32_t unfinished_pieces = 0;
    bool awaits_cutting = false;
    // It starts anew once the peer has given the region's key.
    bool needs_key = false;
    // Set if a piece may or may not have had its effect.
    link::Path* doubted_over = nullptr;
    absl::Status last_error;
    Retries::Attempts attempts;
  };

  Op(Order& order, Initiator& its_initiator, uint64_t number)
      : kind(order.kind),
        fetches(kind == Kind::kAtomic && !order.local.bytes.empty()),
        strong(order.strong),
        local(order.local),
        callback(order.callback),
        target(order.remote),
        atomic(order.atomic),
        bounce(std::move(order.bounce)),
        words(std::move(order.words)),
        initiator(its_initiator),
        serial(number) {
    if (order.signal_word != nullptr) signal_word.emplace(*order.signal_word);
  }

  // What is read or written in this process.
  std::span<std::byte> bytes() const { return bounce ? bounce.bytes() : local.bytes; }
  // Null where the provider needs none.
  const Registration* memory() const {
    if (kind == Kind::kAtomic) return &words.registration();
    if (bounce) return &bounce.registration();
    return local.region != nullptr ? local.region->registration.get() : nullptr;
  }
  // For a put whose bytes have landed. False if it has no signal.
  bool BecomeSignal() {
    if (!signal_word) return false;
    kind = Kind::kAtomic;
    target = *signal_word;
    signal_word.reset();
    motion = {};
    return true;
  }

  Kind kind;
  const bool fetches;
  const bool strong;
  const Local local;
  const Callback callback;
  Place target;
  std::optional<Place> signal_word;
  const Atomic atomic;
  const Fragment bounce;
  const Fragment words;
  Initiator& initiator;
  // Counts a transport's operations.
  const uint64_t serial;
  // Its place in the ledger, if it has one.
  std::optional<uint64_t> entry;
  // It was there when a put failed.
  bool withheld = false;
  bool timed = false;
  uint32_t place = 0;
  // When it was accepted, if it is timed; or else when it was first seen to wait.
  Instant since;
  absl::Status failure;
  Motion motion;
};

// Hears of an operation that a requester or a mover is done with.
class OpOwner {
 public:
  virtual void OnAnswered(Op& op) = 0;
  virtual void OnMoved(Op& op) = 0;

 protected:
  ~OpOwner() = default;
};

}  // namespace weft::onesided
