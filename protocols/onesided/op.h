#pragma once

#include <optional>
#include <span>

#include "protocols/onesided/fragments.h"
#include "protocols/retries.h"

namespace weft::onesided {

// The validated arguments of a put, get or atomic.
struct Order {
  enum class Kind : uint8_t { kPut, kGet, kAtomic };

  Kind kind;
  // For an atomic, the buffer for the old value, or empty.
  Local local;
  Remote remote;
  const Callback& callback;
  // The atomic itself, or a put's signal.
  Atomic atomic;
  const Remote* signal_word = nullptr;
  bool strong = false;
  // Replaces an unregistered local buffer, if the provider requires registration.
  Fragment bounce;
  // Registered memory for the operands and result of an atomic that the NIC applies.
  Fragment words;
};

class Initiator;

// A put, get or atomic, from its submission until its completion.
struct Op : Pinned {
  using Kind = Order::Kind;
  struct Place {
    explicit Place(const Remote& remote) : key(remote.key), address(remote.address) {}

    Key key;
    uint64_t address;
  };
  // Maintained by the RmaInitiator.
  struct Motion {
    size_t cut = 0;
    uint32_t unfinished_pieces = 0;
    bool awaits_cutting = false;
    // The operation restarts once the peer has replied with the region's rkey.
    bool needs_key = false;
    // The path of a stripe that may or may not have taken effect, or null.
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

  // The local bytes that the operation reads or writes.
  std::span<std::byte> bytes() const { return bounce ? bounce.bytes() : local.bytes; }
  // Null if the buffer has no region, which some providers allow.
  const Registration* memory() const {
    if (kind == Kind::kAtomic) return &words.registration();
    if (bounce) return &bounce.registration();
    return local.region != nullptr ? local.region->registration.get() : nullptr;
  }
  // Turns a put whose data has landed into its signal. Returns false if the put has no signal.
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
  // Numbers the transport's operations in the order of submission.
  const uint64_t serial;
  // The position in the SignalOrderQueue, while queued there.
  std::optional<uint64_t> entry;
  // It was in that queue when a failed put was flushed. If it is a strong signal, it is aborted.
  bool withheld = false;
  bool timed = false;
  uint32_t place = 0;
  // The time of submission if `timed`; otherwise when CollectBacklog first saw the operation.
  Instant since;
  absl::Status failure;
  Motion motion;
};

// Notified when a SwRmaInitiator or an RmaInitiator has finished with an operation.
class OpOwner {
 public:
  virtual void OnAnswered(Op& op) = 0;
  virtual void OnMoved(Op& op) = 0;

 protected:
  ~OpOwner() = default;
};

}  // namespace weft::onesided
