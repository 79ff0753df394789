// The Transport methods that start a send, put, get or atomic.

#include <utility>

#include "protocols/onesided/engine.h"
#include "protocols/onesided/transport.h"

namespace weft::onesided {
namespace {

using Kind = Order::Kind;

absl::Status BadTag() { return absl::InvalidArgumentError("tags go from 0 to 254"); }

Haste HasteFor(SendFlags flags) { return flags.priority ? Haste::kPriority : Haste::kFirst; }

[[gnu::always_inline]] inline absl::Status CheckRemote(const Peer& peer, const Remote& remote,
                                                       size_t size, Rights right) {
  if (!remote.key.sound() || remote.key.owner != peer.id) [[unlikely]] {
    return absl::InvalidArgumentError("the key is not one of that peer's");
  }
  const Refusal refusal = remote.key.Judge(remote.address, size, right);
  if (refusal != Refusal::kNone) [[unlikely]] {
    return Explain(refusal);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Outcome> Transport::Send(Peer& peer, Tag tag, const Fragment& fragment,
                                        const Callback& callback, SendFlags flags) {
  return Dispatch(peer, tag, fragment, nullptr, callback, flags);
}

absl::StatusOr<Outcome> Transport::Send(Peer& peer, Tag tag, Fragment&& fragment,
                                        const Callback& callback, SendFlags flags) {
  return Dispatch(peer, tag, fragment, &fragment, callback, flags);
}

absl::StatusOr<Outcome> Transport::Dispatch(Peer& peer, Tag tag, const Fragment& fragment,
                                            Fragment* to_take, const Callback& callback,
                                            SendFlags flags) {
  if (tag >= kTags) return BadTag();
  if (!fragment) return absl::InvalidArgumentError("the fragment is empty, or has been given away");
  if (fragment.size() > kLargestSend) return WhyNoFragment(fragment.size());
  const std::span<const std::byte> head = fragment.bytes();
  const std::span<const std::byte> tail = fragment.borrowed();
  return station_->Run([&]() -> absl::StatusOr<Outcome> {
    absl::Status why;
    Connection* connection = engine_.ConnectionTo(peer, why);
    if (connection == nullptr) return why;
    Mailbag::Notice notice{callback, &peer};
    if (to_take != nullptr) notice.fragment = std::move(*to_take);
    if (connection->messenger().TrySend(tag, head, tail, HasteFor(flags))) {
      if (flags.always_call_back) engine_.workspace().mail->Add(std::move(notice));
      return Outcome::kDone;
    }
    connection->messenger().Queue({tag, head, tail, std::move(notice)});
    engine_.workspace().facilities.link.KeepWatch(connection->peer());
    return Outcome::kQueued;
  });
}

absl::StatusOr<Outcome> Transport::SendImmediate(Peer& peer, Tag tag,
                                                 std::span<const std::byte> header,
                                                 std::span<const std::byte> payload,
                                                 SendFlags flags, Fragment* instead) {
  if (tag >= kTags) return BadTag();
  const size_t size = header.size() + payload.size();
  if (size > kLargestSend) return WhyNoFragment(size);
  absl::Status why;
  const bool sent = station_->Run([&] {
    Connection* connection = engine_.ConnectionTo(peer, why);
    if (connection == nullptr || size > kEagerLimit) return false;
    if (connection->messenger().TrySend(tag, header, payload, HasteFor(flags))) return true;
    connection->NoteRefusedSend();
    return false;
  });
  if (sent) return Outcome::kDone;
  if (!why.ok()) return why;
  if (instead != nullptr) *instead = Allocate(size);
  return Outcome::kBusy;
}

absl::StatusOr<Outcome> Transport::Put(Peer& peer, Local source, Remote target,
                                       const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, target, source.bytes.size(), kRemoteWrite));
  if (source.bytes.empty()) return Outcome::kDone;
  Order order{Kind::kPut, source, target, callback};
  return Submit(peer, order);
}

absl::StatusOr<Outcome> Transport::Put(Peer& peer, Local source, Remote target,
                                       const Signal& signal, const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, target, source.bytes.size(), kRemoteWrite));
  if (source.bytes.empty()) return Raise(peer, signal, callback);
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, signal.word, sizeof(uint64_t), kRemoteAtomic));
  Order order{Kind::kPut,   source,       target, callback, {.operand = signal.addend},
              &signal.word, signal.strong};
  return Submit(peer, order);
}

absl::StatusOr<Outcome> Transport::Raise(Peer& peer, const Signal& signal,
                                         const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, signal.word, sizeof(uint64_t), kRemoteAtomic));
  Order order{Kind::kAtomic, {},           signal.word, callback, {.operand = signal.addend},
              nullptr,       signal.strong};
  return Submit(peer, order);
}

absl::StatusOr<Outcome> Transport::Get(Peer& peer, Local destination, Remote source,
                                       const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, source, destination.bytes.size(), kRemoteRead));
  if (destination.bytes.empty()) return Outcome::kDone;
  Order order{Kind::kGet, destination, source, callback};
  return Submit(peer, order);
}

absl::StatusOr<Outcome> Transport::Apply(Peer& peer, Remote word, const Atomic& atomic, Local old,
                                         const Callback& callback) {
  if (!atomic.available()) {
    return absl::UnimplementedError(
        "the atomics are add, swap and compare-and-swap, of 4 or 8 bytes");
  }
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, word, atomic.width, kRemoteAtomic));
  if (!old.bytes.empty() && old.bytes.size() != atomic.width) {
    return absl::InvalidArgumentError("the room for the old value must have the atomic's width");
  }
  if (old.region != nullptr && old.region->on_gpu()) {
    return absl::UnimplementedError("an atomic's old value can go only to host memory");
  }
  Order order{Kind::kAtomic, old, word, callback, atomic};
  return Submit(peer, order);
}

[[gnu::always_inline]] inline absl::Status Transport::CheckLocal(const Order& order) const {
  const auto& [bytes, region] = order.local;
  if (bytes.empty()) return absl::OkStatus();
  if (region == nullptr) {
    if (bytes.data() == nullptr)
      return absl::InvalidArgumentError("the local buffer is at a null address");
    if (bytes.size() <= kEagerLimit) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("a local buffer of more than ", kEagerLimit, " bytes needs a region"));
  }
  if (region->key.owner != engine_.workspace().facilities.link.id()) {
    return absl::InvalidArgumentError("the local region belongs to another transport");
  }
  if (!region->registration->Covers(bytes)) {
    return absl::OutOfRangeError("the local buffer lies outside its region");
  }
  if (order.kind != Kind::kPut && (region->key.rights & kLocalWrite) == 0) {
    return absl::PermissionDeniedError("the local region was registered without kLocalWrite");
  }
  return absl::OkStatus();
}

[[gnu::always_inline]] inline absl::StatusOr<bool> Transport::Equip(Order& order) {
  const auto lacking = [this](size_t size) -> absl::StatusOr<bool> {
    WEFT_RETURN_IF_ERROR(WhyNoFragment(size));
    return false;
  };
  const Remote* word = order.kind == Kind::kAtomic ? &order.remote : order.signal_word;
  if (word != nullptr && word->key.Has(Key::kNativeAtomics)) {
    if (!engine_.regions().native_atomics()) {
      return absl::UnimplementedError(
          "the peer's NIC applies its atomics, and ours cannot ask it to");
    }
    order.words = Allocate(sizeof(fabric::AtomicCall::Words));
    if (!order.words) return lacking(sizeof(fabric::AtomicCall::Words));
  }
  const auto& [bytes, region] = order.local;
  if (order.kind != Kind::kAtomic && region == nullptr && needs_local_regions_) {
    order.bounce = Allocate(bytes.size());
    if (!order.bounce) return lacking(bytes.size());
    if (order.kind == Kind::kPut) Emit(bytes, order.bounce.bytes().data());
  }
  return true;
}

absl::StatusOr<Outcome> Transport::Submit(Peer& peer, Order& order) {
  WEFT_RETURN_IF_ERROR(CheckLocal(order));
  WEFT_ASSIGN_OR_RETURN(const bool equipped, Equip(order));
  return station_->Run([&]() -> absl::StatusOr<Outcome> {
    absl::Status why;
    Connection* connection = engine_.ConnectionTo(peer, why);
    if (connection == nullptr) return why;
    Workspace& workspace = engine_.workspace();
    if (!equipped || workspace.ops.size() >= most_operations_) return Outcome::kBusy;
    if (!connection->initiator().Accept(order)) return workspace.op_pool.failure();
    return Outcome::kQueued;
  });
}

}  // namespace weft::onesided
