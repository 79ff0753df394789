// The Transport methods that start a send, put, get or atomic.

#include <utility>

#include "protocols/onesided/onesided_protocol.h"
#include "runtime/transport.h"

namespace weft::onesided {
namespace {

using Kind = OpParams::Kind;

absl::Status BadTagError() { return absl::InvalidArgumentError("tags go from 0 to 254"); }

SendUrgency UrgencyFor(SendFlags flags) {
  return flags.priority ? SendUrgency::kPriority : SendUrgency::kFirst;
}

[[gnu::always_inline]] inline absl::Status CheckRemote(const Peer& peer, const Remote& remote,
                                                       size_t size, AccessFlags access) {
  if (!remote.rkey.is_valid() || remote.rkey.owner != peer.id) [[unlikely]] {
    return absl::InvalidArgumentError("the key is not one of that peer's");
  }
  const AccessError error = remote.rkey.CheckAccess(remote.address, size, access);
  if (error != AccessError::kNone) [[unlikely]] {
    return AccessErrorToStatus(error);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Outcome> Transport::Send(Peer& peer, Tag tag, const Fragment& fragment,
                                        const Callback& callback, SendFlags flags) {
  return SendFragment(peer, tag, fragment, nullptr, callback, flags);
}

absl::StatusOr<Outcome> Transport::Send(Peer& peer, Tag tag, Fragment&& fragment,
                                        const Callback& callback, SendFlags flags) {
  return SendFragment(peer, tag, fragment, &fragment, callback, flags);
}

absl::StatusOr<Outcome> Transport::SendFragment(Peer& peer, Tag tag, const Fragment& fragment,
                                                Fragment* to_take, const Callback& callback,
                                                SendFlags flags) {
  if (tag >= kTagCount) return BadTagError();
  if (!fragment) return absl::InvalidArgumentError("the fragment is empty, or has been moved from");
  if (fragment.size() > kMaxAmSize) return AllocationError(fragment.size());
  const std::span<const std::byte> head = fragment.bytes();
  const std::span<const std::byte> tail = fragment.borrowed();
  return engine_.RunLocked([&]() -> absl::StatusOr<Outcome> {
    absl::Status error;
    Connection* connection = protocol_.GetUsableConnection(peer, error);
    if (connection == nullptr) return error;
    CompletionBatch::Completion completion{callback, &peer};
    if (to_take != nullptr) completion.fragment = std::move(*to_take);
    if (connection->active_messages().TrySend(tag, head, tail, UrgencyFor(flags))) {
      if (flags.always_call_back) protocol_.shared().batch->Add(std::move(completion));
      return Outcome::kDone;
    }
    connection->active_messages().Queue({tag, head, tail, std::move(completion)});
    protocol_.shared().resources.control_plane.Monitor(connection->peer());
    return Outcome::kQueued;
  });
}

absl::StatusOr<Outcome> Transport::SendImmediate(Peer& peer, Tag tag,
                                                 std::span<const std::byte> header,
                                                 std::span<const std::byte> payload,
                                                 SendFlags flags, Fragment* fallback) {
  if (tag >= kTagCount) return BadTagError();
  const size_t size = header.size() + payload.size();
  if (size > kMaxAmSize) return AllocationError(size);
  absl::Status error;
  const bool sent = engine_.RunLocked([&] {
    Connection* connection = protocol_.GetUsableConnection(peer, error);
    if (connection == nullptr || size > kEagerLimit) return false;
    if (connection->active_messages().TrySend(tag, header, payload, UrgencyFor(flags))) return true;
    connection->NoteBusySend();
    return false;
  });
  if (sent) return Outcome::kDone;
  if (!error.ok()) return error;
  if (fallback != nullptr) *fallback = Allocate(size);
  return Outcome::kBusy;
}

absl::StatusOr<Outcome> Transport::Put(Peer& peer, Local source, Remote target,
                                       const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, target, source.bytes.size(), kRemoteWrite));
  if (source.bytes.empty()) return Outcome::kDone;
  OpParams params{Kind::kPut, source, target, callback};
  return Submit(peer, params);
}

absl::StatusOr<Outcome> Transport::Put(Peer& peer, Local source, Remote target,
                                       const Signal& signal, const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, target, source.bytes.size(), kRemoteWrite));
  if (source.bytes.empty()) return PostSignal(peer, signal, callback);
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, signal.word, sizeof(uint64_t), kRemoteAtomic));
  OpParams params{Kind::kPut,   source,       target, callback, {.operand = signal.addend},
                  &signal.word, signal.strong};
  return Submit(peer, params);
}

absl::StatusOr<Outcome> Transport::PostSignal(Peer& peer, const Signal& signal,
                                              const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, signal.word, sizeof(uint64_t), kRemoteAtomic));
  OpParams params{Kind::kAtomic, {},           signal.word, callback, {.operand = signal.addend},
                  nullptr,       signal.strong};
  return Submit(peer, params);
}

absl::StatusOr<Outcome> Transport::Get(Peer& peer, Local destination, Remote source,
                                       const Callback& callback) {
  WEFT_RETURN_IF_ERROR(CheckRemote(peer, source, destination.bytes.size(), kRemoteRead));
  if (destination.bytes.empty()) return Outcome::kDone;
  OpParams params{Kind::kGet, destination, source, callback};
  return Submit(peer, params);
}

absl::StatusOr<Outcome> Transport::PostAtomic(Peer& peer, Remote word, const Atomic& atomic,
                                              Local old, const Callback& callback) {
  if (!atomic.is_supported()) {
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
  OpParams params{Kind::kAtomic, old, word, callback, atomic};
  return Submit(peer, params);
}

[[gnu::always_inline]] inline absl::Status Transport::CheckLocal(const OpParams& params) const {
  const auto& [bytes, region] = params.local;
  if (bytes.empty()) return absl::OkStatus();
  if (region == nullptr) {
    if (bytes.data() == nullptr)
      return absl::InvalidArgumentError("the local buffer is at a null address");
    if (bytes.size() <= kEagerLimit) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("a local buffer of more than ", kEagerLimit, " bytes needs a region"));
  }
  if (region->rkey.owner != protocol_.shared().resources.control_plane.id()) {
    return absl::InvalidArgumentError("the local region belongs to another transport");
  }
  if (!region->mr_handle->Covers(bytes)) {
    return absl::OutOfRangeError("the local buffer lies outside its region");
  }
  if (params.kind != Kind::kPut && (region->rkey.access & kLocalWrite) == 0) {
    return absl::PermissionDeniedError("the local region was registered without kLocalWrite");
  }
  return absl::OkStatus();
}

[[gnu::always_inline]] inline absl::StatusOr<bool> Transport::AllocBounce(OpParams& params) {
  const auto no_fragment = [this](size_t size) -> absl::StatusOr<bool> {
    WEFT_RETURN_IF_ERROR(AllocationError(size));
    return false;
  };
  const Remote* word = params.kind == Kind::kAtomic ? &params.remote : params.signal_word;
  if (word != nullptr && word->rkey.HasFlag(Rkey::kNativeAtomics)) {
    if (!protocol_.regions().native_atomics()) {
      return absl::UnimplementedError(
          "the peer's NIC applies its atomics, and ours cannot ask it to");
    }
    params.atomic_words = Allocate(sizeof(fabric::AtomicArgs::Words));
    if (!params.atomic_words) return no_fragment(sizeof(fabric::AtomicArgs::Words));
  }
  const auto& [bytes, region] = params.local;
  if (params.kind != Kind::kAtomic && region == nullptr && needs_local_regions_) {
    params.bounce = Allocate(bytes.size());
    if (!params.bounce) return no_fragment(bytes.size());
    if (params.kind == Kind::kPut) WriteBytes(bytes, params.bounce.bytes().data());
  }
  return true;
}

absl::StatusOr<Outcome> Transport::Submit(Peer& peer, OpParams& params) {
  WEFT_RETURN_IF_ERROR(CheckLocal(params));
  WEFT_ASSIGN_OR_RETURN(const bool allocated, AllocBounce(params));
  return engine_.RunLocked([&]() -> absl::StatusOr<Outcome> {
    absl::Status error;
    Connection* connection = protocol_.GetUsableConnection(peer, error);
    if (connection == nullptr) return error;
    SharedState& shared = protocol_.shared();
    if (!allocated || shared.ops.size() >= max_operations_) return Outcome::kBusy;
    if (!connection->dispatcher().Submit(params)) return shared.op_pool.growth_failure();
    return Outcome::kQueued;
  });
}

}  // namespace weft::onesided
