#pragma once

#include <optional>
#include <span>

#include "protocols/onesided/fragment_pool.h"
#include "protocols/rma/transfer.h"

namespace weft::onesided {

// The validated arguments of a put, get or atomic.
struct OpParams {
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
  Fragment atomic_words;
};

class OpDispatcher;

// A put, get or atomic, from its submission until its completion.
struct Op : rma::Transfer, NonMovable {
  using Kind = OpParams::Kind;
  struct RemoteAddr {
    explicit RemoteAddr(const Remote& remote) : rkey(remote.rkey), address(remote.address) {}

    Rkey rkey;
    uint64_t address;
  };
  Op(OpParams& params, OpDispatcher& owner, uint64_t number)
      : kind(params.kind),
        fetches(kind == Kind::kAtomic && !params.local.bytes.empty()),
        strong(params.strong),
        local(params.local),
        callback(params.callback),
        target(params.remote),
        atomic(params.atomic),
        bounce(std::move(params.bounce)),
        atomic_words(std::move(params.atomic_words)),
        dispatcher(owner),
        serial(number) {
    if (local.region != nullptr) region_in_use = UseCount::Guard(local.region->mr_handle->requests);
    if (params.signal_word != nullptr) signal_word.emplace(*params.signal_word);
  }

  // The local bytes that the operation reads or writes.
  std::span<std::byte> bytes() const { return bounce ? bounce.bytes() : local.bytes; }
  // Null if the buffer has no region, which some providers allow.
  const MrHandle* mr_handle() const {
    if (kind == Kind::kAtomic) return &atomic_words.mr_handle();
    if (bounce) return &bounce.mr_handle();
    return local.region != nullptr ? local.region->mr_handle.get() : nullptr;
  }
  // Turns a put whose data has landed into its signal. Returns false if the put has no signal.
  bool ConvertToSignal() {
    if (!signal_word) return false;
    kind = Kind::kAtomic;
    target = *signal_word;
    signal_word.reset();
    return true;
  }

  Kind kind;
  const bool fetches;
  const bool strong;
  const Local local;
  const Callback callback;
  RemoteAddr target;
  std::optional<RemoteAddr> signal_word;
  const Atomic atomic;
  const Fragment bounce;
  const Fragment atomic_words;
  OpDispatcher& dispatcher;
  // Numbers the transport's operations in the order of submission.
  const uint64_t serial;
  // The position in the SignalOrderQueue, while queued there.
  std::optional<uint64_t> order_index;
  // It was in that queue when a failed put was flushed. If it is a strong signal, it is aborted.
  bool after_failure = false;
  bool timed = false;
  uint32_t index = 0;
  // The time of submission if `timed`; otherwise when CollectBacklog first saw the operation.
  Instant since;
  UseCount::Guard region_in_use;
};

// Notified when a SwRmaInitiator or an RmaInitiator has finished with an operation.
class OpOwner {
 public:
  virtual void OnEmulatedDone(Op& op) = 0;
  virtual void OnRmaDone(Op& op) = 0;

 protected:
  ~OpOwner() = default;
};

}  // namespace weft::onesided
