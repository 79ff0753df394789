#include "protocols/sendrecv/sendrecv.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "protocols/comms.h"
#include "protocols/sendrecv/receiver.h"
#include "protocols/sendrecv/sender.h"

namespace weft::sendrecv {
namespace {

using link::RecordType;

constexpr size_t kGrantsPerRecord = link::LargestBodyIn(link::kSmallestPacket) / sizeof(Grant);

Terms OwnTerms(const Facilities& facilities) {
  const Settings& settings = facilities.settings;
  const fabric::Profile& profile = facilities.rails.front()->nic().profile;
  const uint64_t count = std::min<uint64_t>(
      {settings.unexpected_max_count, profile.unexpected_count, link::kMostCredits});
  const uint64_t size = std::min<uint64_t>({settings.unexpected_max_size, profile.unexpected_size,
                                            LargestMessageOn(facilities.rails.front()->nic())});
  return {0, static_cast<uint32_t>(count), static_cast<uint32_t>(size)};
}

// Owns one worker's comms, dispatches records to them, and runs their deferred work.
class Sendrecv final : public Protocol {
 public:
  Sendrecv(const Facilities& facilities, Terms terms, Freelist<Transfer> transfers,
           std::shared_ptr<Bin> bin)
      : prefix_mask_((UINT64_MAX >> (64 - facilities.rails.front()->nic().tag_bits)) &
                     ~kSequenceMask),
        terms_(terms),
        workspace_(facilities, terms, std::move(transfers), std::move(bin)) {}

  Acceptance OpenReceiver(link::Peer& peer, link::Token token, link::Features) override {
    // Derived from the random connection id, so that a stale or stray message matches nothing.
    terms_.tag_prefix = static_cast<uint64_t>(token) & prefix_mask_;
    while (!workspace_.tag_prefixes.insert(terms_.tag_prefix).second) {
      terms_.tag_prefix = (terms_.tag_prefix + kSequenceMask + 1) & prefix_mask_;
    }
    auto receiver =
        std::make_unique<Receiver>(workspace_, AccountWith(peer), token, terms_.tag_prefix);
    return {&comms_.receivers.Add(std::move(receiver)), BytesOf(terms_)};
  }

  absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token token, link::Features,
                                   std::span<const std::byte> body) override {
    const std::optional<Terms> terms = Consume<Terms>(body);
    if (!terms || (terms->tag_prefix & ~prefix_mask_) != 0 || terms->credits > link::kMostCredits ||
        comms_.senders.contains(token)) {
      return MalformedAnswer();
    }
    return &comms_.senders.Add(
        std::make_unique<Sender>(workspace_, AccountWith(peer), token, *terms));
  }

  void OnRecord(link::Peer& peer, const link::Record& record) override {
    if (record.type == RecordType::kPosted) {
      auto body = record.body;
      while (const auto grant = Consume<Grant>(body)) {
        if (Sender* sender = comms_.senders.Find(peer, grant->token)) {
          sender->OnGrant(grant->receives_posted);
        }
      }
    } else if (record.type == RecordType::kSizes || record.type == RecordType::kStop) {
      if (Sender* sender = comms_.senders.Find(peer, record.token)) sender->OnRecord(record);
    } else if (Receiver* receiver = comms_.receivers.Find(peer, record.token)) {
      receiver->OnRecord(record);
    }
  }

  void OnPeerLost(link::Peer& peer) override { accounts_.erase(peer.id); }

  void Service(Instant now) override {
    comms_.Serve(workspace_.to_attend, now);
    workspace_.to_report.Serve([this](std::shared_ptr<Account> account) {
      if (!TryReport(*account)) workspace_.to_report.Add(std::move(account));
    });
  }

  bool HasUnfinishedRequests() const override { return workspace_.unfinished_requests != 0; }

  void CancelReceives() override {
    for (Receiver* receiver : comms_.receivers.InOrder()) receiver->CancelPosted();
  }

  void Abandon(const absl::Status& reason) override {
    for (Sender* sender : comms_.senders.InOrder()) sender->Abandon(reason);
    for (Receiver* receiver : comms_.receivers.InOrder()) receiver->Abandon(reason);
  }

 private:
  const std::shared_ptr<Account>& AccountWith(link::Peer& peer) {
    std::shared_ptr<Account>& account = accounts_[peer.id];
    if (account == nullptr) account = std::make_shared<Account>(peer);
    return account;
  }

  // Returns false while the channel is backlogged. A delayed report does not grow, as its counts
  // are cumulative.
  bool TryReport(Account& account) {
    if (!account.peer->loss && account.peer->channel.overloaded()) return false;
    grants_.clear();
    while (!account.unreported.empty()) {
      if (const auto grant = account.unreported.Pop()->ReportPosted()) grants_.push_back(*grant);
    }
    for (std::span<const Grant> rest = grants_; !rest.empty();) {
      const auto batch = rest.first(std::min(rest.size(), kGrantsPerRecord));
      workspace_.facilities.link.Send(*account.peer,
                                      {.type = RecordType::kPosted, .body = std::as_bytes(batch)});
      rest = rest.subspan(batch.size());
    }
    account.receives_until_report = workspace_.receives_per_report;
    account.report_due = false;
    return true;
  }

  const uint64_t prefix_mask_;
  Terms terms_;
  Workspace workspace_;
  absl::flat_hash_map<link::EndpointId, std::shared_ptr<Account>> accounts_;
  Comms<Sender, Receiver> comms_;
  // Scratch space for TryReport, kept to avoid allocations.
  std::vector<Grant> grants_;
};

absl::StatusOr<std::unique_ptr<Protocol>> Create(const Facilities& facilities) {
  WEFT_ASSIGN_OR_RETURN(auto transfers, Freelist<Transfer>::Create({.initial = 256, .step = 256}));
  const Terms terms = OwnTerms(facilities);
  WEFT_ASSIGN_OR_RETURN(
      auto bin, Bin::Create(facilities.rails.front()->data().registrar(), terms.largest_on_credit));
  return std::make_unique<Sendrecv>(facilities, terms, std::move(transfers), std::move(bin));
}

}  // namespace

ProtocolSpec Spec() {
  return {.dialect = {link::ProtocolId::kSendrecv, 1},
          .most_rails = 1,
          .endpoints = fabric::Rail::Endpoints::kOne,
          .packet_size = link::kSmallestPacket,
          .send_access = FI_SEND | FI_RECV,
          .receive_access = FI_SEND | FI_RECV,
          .create = Create};
}

}  // namespace weft::sendrecv
