#include "protocols/rdma/rdma.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "protocols/comms.h"
#include "protocols/rdma/receiver.h"
#include "protocols/rdma/sender.h"

namespace weft::rdma {
namespace {

using link::RecordType;

// Owns one worker's comms, dispatches records and immediates to them, and runs their deferred work.
class Rdma final : public Protocol, fabric::WriteListener {
 public:
  explicit Rdma(std::unique_ptr<Workspace> workspace) : workspace_(std::move(workspace)) {}

  absl::Status ListenForWrites() {
    const fabric::Rails& rails = workspace_->facilities.rails;
    for (size_t i = 0; i < rails.size(); ++i) {
      WEFT_RETURN_IF_ERROR(rails[i]->Listen(*this, static_cast<uint8_t>(i)));
    }
    return absl::OkStatus();
  }

  link::Features features() const override { return workspace_->features; }

  Acceptance OpenReceiver(link::Peer& peer, link::Token token, link::Features agreed) override {
    WarnIfUnchecked(peer, agreed);
    auto receiver = std::make_unique<Receiver>(*workspace_, PartnerFor(peer), token, agreed);
    return {&comms_.receivers.Add(std::move(receiver)), BytesOf(workspace_->terms)};
  }

  absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token token, link::Features agreed,
                                   std::span<const std::byte> body) override {
    const std::optional<Terms> terms = Consume<Terms>(body);
    if (!terms || terms->credits > kMostCredits || comms_.senders.contains(token)) {
      return MalformedAnswer();
    }
    WarnIfUnchecked(peer, agreed);
    Sender& sender = comms_.senders.Add(
        std::make_unique<Sender>(*workspace_, PartnerFor(peer), token, agreed, *terms));
    if (!leaving_.ok()) sender.Stop(leaving_);
    return &sender;
  }

  void OnRecord(link::Peer& peer, const link::Record& record) override {
    if (record.type == RecordType::kEager) return Deliver(comms_.receivers, peer, record);
    OnRarerRecord(peer, record);
  }

  [[gnu::noinline]] void OnRarerRecord(link::Peer& peer, const link::Record& record) {
    switch (record.type) {
      case RecordType::kWritten:
      case RecordType::kWant:
      case RecordType::kHalted:
      case RecordType::kDoubt:
      case RecordType::kSum:
      case RecordType::kTally:
        return Deliver(comms_.receivers, peer, record);
      case RecordType::kAdvert:
      case RecordType::kHalt:
      case RecordType::kStanding:
      case RecordType::kRetarget:
        return Deliver(comms_.senders, peer, record);
      case RecordType::kCredit:
        return PartnerFor(peer)->OnCredit(record);
      default:
        return;
    }
  }

  void OnDeparture(link::Peer& peer) override {
    if (!peer.loss) PartnerFor(peer)->Depart();
  }

  void OnPeerLost(link::Peer& peer) override { partners_.erase(peer.id); }

  void OnFenced(uint8_t rail) override { Writer::OnFenced(workspace_->writing, rail); }

  void OnRekeyed(uint8_t rail) override {
    for (Receiver* receiver : comms_.receivers.InOrder()) receiver->OnRekeyed(rail);
  }

  void Service(Instant now) override {
    comms_.Serve(workspace_->to_attend, now);
    workspace_->to_pump.Serve(
        [](const std::shared_ptr<Partner>& partner) { partner->PumpAgain(); });
  }

  bool HasUnfinishedRequests() const override { return workspace_->buffers_held != 0; }

  void StopWriting(const absl::Status& reason) override {
    leaving_ = reason;
    for (Sender* sender : comms_.senders.InOrder()) sender->Stop(reason);
  }

  bool writing() const override { return workspace_->writing.writing(); }

  void Abandon(const absl::Status& reason) override {
    for (Receiver* receiver : comms_.receivers.InOrder()) receiver->Abandon(reason);
    for (Sender* sender : comms_.senders.InOrder()) sender->Stop(reason);
    Writer::Abandon(workspace_->writing, reason);
    for (Sender* sender : comms_.senders.InOrder()) sender->Abandon(reason);
  }

 private:
  void OnWritten(uint8_t rail, uint64_t immediate, size_t length) override {
    Immediate piece = Immediate::Decode(immediate);
    if ((workspace_->features & kWideImmediateFeature) == 0) {
      piece.length = static_cast<uint32_t>(std::min(length, kLargestMessage + 1));
    }
    if (Landing* landing = workspace_->slots.Find(piece.slot)) {
      static_cast<Receiver&>(landing->receive.comm).OnPiece(*landing, rail, piece);
    } else {
      const Facilities& facilities = workspace_->facilities;
      facilities.log.WarnOnce(absl::StrCat("ignored a stray write on ", facilities.device_name));
    }
  }

  template <typename End>
  [[gnu::always_inline]] void Deliver(const CommTable<End>& ends, link::Peer& peer,
                                      const link::Record& record) {
    End* end = ends.Find(peer, record.token);
    if (end == nullptr) [[unlikely]] {
      AnswerForClosedComm(peer, record);
    } else if (!end->OnRecord(record)) [[unlikely]] {
      end->StopForNonsense();
    }
  }

  [[gnu::noinline]] void AnswerForClosedComm(link::Peer& peer, const link::Record& record) {
    auto body = record.body;
    if (record.type == RecordType::kEager) {
      const auto header = Consume<EagerHeader>(body);
      if (header && header->on_credit != 0) PartnerFor(peer)->OweCredit();
    } else if (record.type == RecordType::kHalt) {
      // The count of 0 does no harm: a sender that existed has already sent its own close record,
      // with the true count of immediates.
      workspace_->facilities.link.Send(peer, {RecordType::kHalted, record.token, 0});
    } else if (const auto doubt = Consume<Doubt>(body);
               doubt && record.type == RecordType::kDoubt) {
      const Standing standing{.ordinal = doubt->ordinal, .finished = 1};
      workspace_->facilities.link.Send(
          peer, {RecordType::kStanding, record.token, record.value, BytesOf(standing)});
    }
  }

  void WarnIfUnchecked(const link::Peer& peer, link::Features agreed) const {
    Log& log = workspace_->facilities.log;
    if ((features() & ~agreed & kChecksumFeature) == 0 || !log.IsFirst("unchecked peer")) return;
    log.Alert(absl::StrCat("messages to and from ", peer.name,
                           " are not checked; set WEFT_CHECKSUM on every node"));
  }

  const std::shared_ptr<Partner>& PartnerFor(link::Peer& peer) {
    std::shared_ptr<Partner>& partner = partners_[peer.id];
    if (partner == nullptr) partner = std::make_shared<Partner>(*workspace_, peer);
    return partner;
  }

  const std::unique_ptr<Workspace> workspace_;
  absl::flat_hash_map<link::EndpointId, std::shared_ptr<Partner>> partners_;
  Comms<Sender, Receiver> comms_;
  absl::Status leaving_;
};

absl::StatusOr<std::unique_ptr<Protocol>> Create(const Facilities& facilities) {
  WEFT_ASSIGN_OR_RETURN(auto workspace, Workspace::Create(facilities));
  auto rdma = std::make_unique<Rdma>(std::move(workspace));
  WEFT_RETURN_IF_ERROR(rdma->ListenForWrites());
  return rdma;
}

}  // namespace

ProtocolSpec Spec(const fabric::Profile& profile, const Settings& settings) {
  return {.dialect = {link::ProtocolId::kRdma, static_cast<uint8_t>(settings.max_recvs)},
          .most_rails = link::kMostRails,
          .endpoints = fabric::Rail::Endpoints::kControlAndData,
          .packet_size = profile.packet_size,
          // Small messages are copied, so FI_SEND is not needed. With it, ofi_rxm would let peers
          // read the memory.
          .send_access = FI_WRITE,
          .receive_access = FI_REMOTE_WRITE,
          .create = Create};
}

}  // namespace weft::rdma
