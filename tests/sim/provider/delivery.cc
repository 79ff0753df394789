#include "tests/sim/provider/delivery.h"

#include <algorithm>
#include <utility>

#include "tests/sim/provider/atomics.h"
#include "tests/sim/provider/connections.h"
#include "tests/sim/provider/context.h"
#include "tests/sim/provider/objects.h"
#include "tests/sim/provider/payload.h"
#include "tests/sim/provider/queue.h"
#include "tests/sim/provider/region.h"

namespace weft::sim {
namespace {

using Stage = Transfer::Stage;

// An early completion needs a copy of the payload.
constexpr size_t kLargestEarlyWrite = size_t{1} << 20;
// efa splits a larger message into several packets.
constexpr size_t kLargestPacket = 8192;

Network& Net() { return TheWorld().network; }

void FreeTransmitSlot(Endpoint& source, Transfer& transfer) {
  transfer.owed = false;
  if (transfer.reports_success) --source.addresses->slots.at(transfer.slot).pending;
}

void Complete(Transfer& transfer, int error) {
  if (!transfer.owed) return;
  Endpoint& source = *FindEndpoint(transfer.source.endpoint);
  FreeTransmitSlot(source, transfer);
  source.outgoing.erase(transfer.id);
  source.has_unanswered_dropped_operation |= transfer.dropped && error == Rules().unreachable_error;
  if (error == 0 && transfer.fate == Transfer::Fate::kUnconfirmed) {
    NoteHit(transfer, Hit::Cause::kChance);
    error = FI_EIO;
  }
  if (transfer.reports_success || (error != 0 && !Rules().connects && !transfer.dropped)) {
    Report(*source.transmit_queue, {.endpoint = transfer.source.endpoint,
                                    .context = transfer.context,
                                    .flags = transfer.kind,
                                    .error = error});
  }
  if (error != 0 && error != FI_ECANCELED && Rules().connects && IsOn(Hazard::kDeadQueuePairs)) {
    BreakConnection(source, transfer);
  }
}

// A multi-packet message holds its receive from its first packet on, forever if the rest is lost.
bool ArrivesInParts(const Transfer& message) {
  return IsOn(Hazard::kUnsafeClose) && Rules().has_efa_protocols() &&
         message.buffer.size > kLargestPacket;
}

void CheckMatchEntries(const Endpoint& endpoint) {
  if (endpoint.domain->matches_only_in_hardware &&
      endpoint.posted.size() + endpoint.unmatched.size() > TheWorld().limits.match_entries) {
    Reject(FI_ENOSPC, "the provider aborts, as the NIC has run out of match entries");
  }
}

// Returns the message behind `write` on its queue pair, which fails if the write does, or null.
Transfer* MessageAfter(const Transfer& write) {
  if (!Rules().connects || !write.is_write() || write.lane == 0) return nullptr;
  Transfer* next = Net().find(write.follower);
  return next != nullptr && next->is_message() ? next : nullptr;
}

void LoseMessageAfter(const Transfer& write) {
  if (Transfer* message = MessageAfter(write)) message->abandoned = true;
}

void Acknowledge(Transfer& transfer, int error) {
  if (error != 0) LoseMessageAfter(transfer);
  if (!transfer.owed) return Net().Forget(transfer);
  Net().LeaveLane(transfer);
  transfer.error = error;
  Net().Schedule(transfer, Stage::kAcknowledging);
}

Completion CompletionOf(const Endpoint& endpoint, const Receive& receive, int error) {
  return {.endpoint = endpoint.place.endpoint,
          .context = receive.context,
          .flags = receive.kind | FI_RECV,
          .error = error};
}

bool Matches(const Receive& receive, const Transfer& message) {
  return (message.kind & receive.kind) != 0 &&
         ((receive.tag ^ message.tag) & ~receive.ignored_bits) == 0 &&
         receive.only_from.value_or(message.source.endpoint) == message.source.endpoint;
}

void Fill(Endpoint& target, const Receive& receive, Transfer& message) {
  if (!SourceIsIntact(message) || !StillRegistered(*target.domain, receive.buffer)) {
    target.unsafe_to_close = true;
    Report(*target.receive_queue, CompletionOf(target, receive, FI_EIO));
    return Acknowledge(message, FI_EIO);
  }
  const size_t length = CopyPayload(message, receive.buffer);
  const bool truncated = length < message.buffer.size;
  Completion completion = CompletionOf(target, receive, truncated ? FI_ETRUNC : 0);
  completion.length = length;
  completion.overflow = message.buffer.size - length;
  completion.tag = message.tag;
  completion.data = message.immediate.value_or(0);
  if (message.immediate) completion.flags |= FI_REMOTE_CQ_DATA;
  Report(*target.receive_queue, completion);
  Acknowledge(message, truncated && Rules().bare ? FI_EMSGSIZE : 0);
}

void Fetch(Endpoint& target, const Receive& receive, Transfer& message) {
  target.matched.emplace(message.id, receive).first->second.only_from = message.source.endpoint;
  if (ArrivesInParts(message)) return Net().ScheduleLate(message, Stage::kFetching);
  Net().Schedule(message, Stage::kFetching);
}

void ArriveAsMessage(Transfer& message, Endpoint& target) {
  const TransferId* lost = Find(target.first_lost, message.source.endpoint);
  if (lost != nullptr && *lost < message.id) return Acknowledge(message, 0);
  // efa ignores a packet from a peer whose address has been removed.
  const bool* present = Find(target.addresses->present, message.source.endpoint);
  if (Rules().has_efa_protocols() && present != nullptr && !*present)
    return Acknowledge(message, 0);
  NoteArrival(target, message.source.endpoint);
  const auto receive = std::ranges::find_if(
      target.posted, [&](const Receive& posted) { return Matches(posted, message); });
  if (receive != target.posted.end()) {
    if (ArrivesInParts(message)) {
      Net().LeaveLane(message);
      Fetch(target, *receive, message);
    } else {
      Fill(target, *receive, message);
    }
    target.posted.erase(receive);
    return;
  }
  if (message.buffer.size < Rules().copies_aside_below && !message.awaits_delivery) {
    if (!SourceIsIntact(message)) return Acknowledge(message, FI_EIO);
    Capture(message);
    Complete(message, 0);
  }
  if (message.copy) target.bytes_aside += message.buffer.size;
  if (target.bytes_aside > Rules().most_bytes_aside) {
    Reject(FI_ENOSPC, "queue overrun: %zu bytes of messages have no receive", target.bytes_aside);
  }
  ++Net().counters(target.place.nic).unexpected;
  Net().LeaveLane(message);
  message.stage = Stage::kUnmatched;
  target.unmatched.push_back(&message);
  CheckMatchEntries(target);
}

void Land(Transfer& transfer, Endpoint& target) {
  const auto [remote, error] = RemoteBytes(target, transfer);
  if (error != 0) return Acknowledge(transfer, error);
  if (!SourceIsIntact(transfer)) return Acknowledge(transfer, FI_EIO);
  if (transfer.atomic) {
    return Acknowledge(transfer, ApplyAtomic(transfer, *transfer.atomic, remote));
  }
  if (!transfer.is_write()) {
    if (Net().refusals(transfer.source.nic).reads) return Acknowledge(transfer, FI_EACCES);
    if (Gpus() != nullptr) Gpus()->NoteRead(target.place.nic, remote);
    Copy(BufferOver(remote), transfer.buffer);
    for (const LocalBuffer::Part& part : transfer.buffer.parts()) {
      if (Gpus() != nullptr) Gpus()->NoteWrite(transfer.source.nic, part.bytes);
    }
    return Acknowledge(transfer, 0);
  }
  CopyPayload(transfer, BufferOver(remote));
  if (const auto& observer = TheWorld().write_observer) {
    observer({transfer.source.nic, target.place.nic, remote.data(), remote.size(),
              transfer.immediate.has_value(), transfer.in_order && target.in_order});
  }
  if (transfer.immediate && !target.shares_receive_queue) {
    NoteArrival(target, transfer.source.endpoint);
    Report(*target.receive_queue, {.endpoint = target.place.endpoint,
                                   .flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                   .length = remote.size(),
                                   .data = *transfer.immediate});
  }
  Acknowledge(transfer, 0);
}

void ArriveAsRma(Transfer& transfer, Endpoint& target) {
  const bool early = (transfer.kind & FI_WRITE) != 0 && Rules().writes_may_complete_early &&
                     !transfer.awaits_delivery && transfer.buffer.size <= kLargestEarlyWrite &&
                     (Rules().emulates_rma || TheWorld().dice.Chance(TheWorld().faults.delay));
  if (early) {
    if (const int error = RemoteBytes(target, transfer).error) return Acknowledge(transfer, error);
    if (!SourceIsIntact(transfer)) return Acknowledge(transfer, FI_EIO);
    Capture(transfer);
    Complete(transfer, 0);
    if (Transfer* message = MessageAfter(transfer); message != nullptr && message->owed) {
      Capture(*message);
      Complete(*message, 0);
      message->fate = Transfer::Fate::kSucceeds;
      message->acknowledged_early = true;
    }
  }
  if (Rules().emulates_rma) {
    transfer.stage = Stage::kLanding;
    AwaitRead(*target.receive_queue, transfer.id);
  } else if (early) {
    Net().ScheduleLate(transfer, Stage::kLanding);
  } else {
    Land(transfer, target);
  }
}

bool StartsLingering(Transfer& transfer) {
  if (!transfer.is_write() || transfer.stage != Stage::kTravelling || !transfer.owed ||
      !TheWorld().dice.Chance(TheWorld().faults.linger)) {
    return false;
  }
  Capture(transfer);
  transfer.fate = Transfer::Fate::kSucceeds;
  transfer.lingers = true;
  return true;
}

void RefuseUnmatched(Endpoint& endpoint) {
  for (Transfer* message : std::exchange(endpoint.unmatched, {}))
    Acknowledge(*message, FI_ENOTCONN);
}

}  // namespace

void Proceed(Transfer& transfer) {
  if (transfer.stage == Stage::kAcknowledging) {
    Complete(transfer, transfer.error);
    return Net().Forget(transfer);
  }
  if (transfer.abandoned || !Reaches(transfer.source.endpoint, transfer.target.endpoint)) {
    return Fail(transfer, FI_ENOTCONN);
  }
  if (transfer.fate == Transfer::Fate::kLost) {
    NoteHit(transfer, Hit::Cause::kChance);
    return FailButLinger(transfer, FI_EIO) ? Net().Postpone(transfer) : Fail(transfer, FI_EIO);
  }
  Endpoint* target = FindEndpoint(transfer.target.endpoint);
  if (transfer.stage == Stage::kLanding) return Land(transfer, *target);
  if (transfer.stage == Stage::kFetching) {
    return Fill(*target, target->matched.extract(transfer.id).mapped(), transfer);
  }
  return transfer.is_message() ? ArriveAsMessage(transfer, *target)
                               : ArriveAsRma(transfer, *target);
}

void Fail(Transfer& transfer, int error) {
  LoseMessageAfter(transfer);
  if (Endpoint* target = FindEndpoint(transfer.target.endpoint)) {
    const Receive* receive = Find(target->matched, transfer.id);
    if (receive != nullptr && !ArrivesInParts(transfer)) {
      Report(*target->receive_queue, CompletionOf(*target, *receive, error));
      target->matched.erase(transfer.id);
      target->unsafe_to_close = true;
    }
    if (IsOn(Hazard::kStallAfterLoss) && Rules().has_efa_protocols() && transfer.is_message() &&
        transfer.stage == Stage::kTravelling) {
      target->first_lost.emplace(transfer.source.endpoint, transfer.id);
    }
  }
  Complete(transfer, error);
  Net().Forget(transfer);
}

void Flush(Transfer& transfer) {
  transfer.abandoned = true;
  Complete(transfer, FI_ECANCELED);
}

bool FailButLinger(Transfer& transfer, int error) {
  if (!StartsLingering(transfer)) return false;
  LoseMessageAfter(transfer);
  Complete(transfer, error);
  Net().LeaveLane(transfer);
  return true;
}

void Offer(Endpoint& endpoint, const Receive& receive) {
  if (Rules().bare) {
    for (Transfer* refused : endpoint.unmatched) Net().Schedule(*refused, Stage::kTravelling);
    endpoint.unmatched.clear();
    endpoint.bytes_aside = 0;
  }
  const auto waiting = std::ranges::find_if(
      endpoint.unmatched, [&](const Transfer* message) { return Matches(receive, *message); });
  if (waiting == endpoint.unmatched.end()) {
    endpoint.posted.push_back(receive);
    return CheckMatchEntries(endpoint);
  }
  Transfer& message = **waiting;
  endpoint.unmatched.erase(waiting);
  if (message.copy) {
    endpoint.bytes_aside -= message.buffer.size;
    return Fill(endpoint, receive, message);
  }
  Fetch(endpoint, receive, message);
}

void Cancel(Endpoint& endpoint, void* context) {
  const auto receive = std::ranges::find(endpoint.posted, context, &Receive::context);
  if (receive == endpoint.posted.end()) return;
  Report(*endpoint.receive_queue, CompletionOf(endpoint, *receive, FI_ECANCELED));
  endpoint.posted.erase(receive);
}

void DropPeer(Endpoint& endpoint, EndpointId peer) {
  endpoint.unsafe_to_close |= std::ranges::any_of(TheWorld().contexts, [&](const auto& entry) {
    return entry.second == endpoint.place.endpoint;
  });
  ReleaseContexts(*endpoint.transmit_queue, endpoint.place.endpoint);
  ReleaseContexts(*endpoint.receive_queue, endpoint.place.endpoint);
  for (const auto& [id, transfer] : endpoint.outgoing) {
    if (transfer->target.endpoint != peer) continue;
    ReleaseContext(std::exchange(transfer->context, nullptr));
    transfer->reports_success = false;
    transfer->dropped = true;
  }
  std::erase_if(endpoint.matched, [peer](const auto& entry) {
    if (entry.second.only_from != peer) return false;
    ReleaseContext(entry.second.context);
    if (Transfer* message = Net().find(entry.first)) message->abandoned = true;
    return true;
  });
  endpoint.has_orphaned_message |= std::ranges::any_of(
      endpoint.unmatched,
      [peer](const Transfer* message) { return message->source.endpoint == peer; });
}

void Withdraw(Endpoint& endpoint) {
  TheWorld().endpoints.erase(endpoint.place.endpoint);
  for (const auto& [id, transfer] : endpoint.outgoing) {
    const bool lingers = Net().IsSilenced(*transfer) && StartsLingering(*transfer);
    FreeTransmitSlot(endpoint, *transfer);
    AbandonContext(transfer->context);
    if (lingers) continue;
    // What was injected may or may not have left.
    const bool may_vanish = transfer->stage == Stage::kTravelling;
    transfer->abandoned = !transfer->copy || (may_vanish && TheWorld().dice.Chance(0.5));
  }
  for (const Receive& receive : endpoint.posted) AbandonContext(receive.context);
  for (const auto& [id, receive] : endpoint.matched) AbandonContext(receive.context);
  RefuseUnmatched(endpoint);
  Disown(*endpoint.transmit_queue, endpoint.place.endpoint);
  Disown(*endpoint.receive_queue, endpoint.place.endpoint);
}

void CutOff(Endpoint& endpoint) {
  endpoint.domain->killed = true;
  RefuseUnmatched(endpoint);
}

}  // namespace weft::sim
