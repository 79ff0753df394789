#include "protocols/sendrecv/sendrecv.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "protocols/sendrecv/receiver.h"
#include "protocols/sendrecv/sender.h"

namespace weft::sendrecv {
namespace {

using link::RecordType;
using Streams = absl::flat_hash_map<link::Token, std::unique_ptr<Stream>>;

constexpr size_t kGrantsPerRecord = link::LargestBodyIn(link::kSmallestPacket) / sizeof(Grant);

Terms OwnTerms(const Facilities& facilities) {
  const Settings& settings = facilities.settings;
  const fabric::Profile& profile = facilities.rails.front()->nic().profile;
  const uint64_t count =
      std::min<uint64_t>({settings.unexpected_max_count, profile.unexpected_count, kMostCredits});
  const uint64_t size = std::min<uint64_t>({settings.unexpected_max_size, profile.unexpected_size,
                                            LargestMessageOn(facilities.rails.front()->nic())});
  return {0, static_cast<uint32_t>(count), static_cast<uint32_t>(size)};
}

// Owns the comms of one endpoint, and brings them their records and their turns.
class Sendrecv final : public Protocol {
 public:
  Sendrecv(const Facilities& facilities, Terms terms, Freelist<Transfer> transfers,
           std::shared_ptr<Bin> bin)
      : prefix_mask_((UINT64_MAX >> (64 - facilities.rails.front()->nic().tag_bits)) &
                     ~kSequenceMask),
        terms_(terms),
        workspace_(facilities, terms, std::move(transfers), std::move(bin), wants_service_) {}

  Acceptance OpenReceiver(link::Peer& peer, link::Token token, link::Features) override {
    // From the random token, so that a stale or stray message matches nothing.
    terms_.tag_prefix = static_cast<uint64_t>(token) & prefix_mask_;
    while (!prefixes_.insert(terms_.tag_prefix).second) {
      terms_.tag_prefix = (terms_.tag_prefix + kSequenceMask + 1) & prefix_mask_;
    }
    auto& receiver = receivers_[token];
    receiver = std::make_unique<Receiver>(workspace_, AccountWith(peer), token, terms_.tag_prefix);
    return {receiver.get(), BytesOf(terms_)};
  }

  absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token token, link::Features,
                                   std::span<const std::byte> body) override {
    const std::optional<Terms> terms = Consume<Terms>(body);
    if (!terms || (terms->tag_prefix & ~prefix_mask_) != 0 || terms->credits > kMostCredits ||
        senders_.contains(token)) {
      return MalformedAnswer();
    }
    auto& sender = senders_[token];
    sender = std::make_unique<Sender>(workspace_, AccountWith(peer), token, *terms);
    return sender.get();
  }

  void OnRecord(link::Peer& peer, const link::Record& record) override {
    if (record.type == RecordType::kPosted) {
      auto body = record.body;
      while (const auto grant = Consume<Grant>(body)) {
        if (Stream* sender = Find(senders_, peer, grant->token)) {
          static_cast<Sender*>(sender)->OnGrant(grant->receives_posted);
        }
      }
      return;
    }
    const bool for_sender = record.type == RecordType::kSizes || record.type == RecordType::kStop;
    if (Stream* stream = Find(for_sender ? senders_ : receivers_, peer, record.token)) {
      stream->OnRecord(record);
    }
  }

  void OnPeerLost(link::Peer& peer) override {
    accounts_.erase(peer.id);
    std::vector<Stream*> affected;
    ForEachStream([&](Stream& stream) {
      if (&stream.peer() == &peer) affected.push_back(&stream);
    });
    // A hash table's own order could not be replayed.
    std::ranges::stable_sort(affected, {}, &Stream::token);
    for (Stream* stream : affected) stream->Schedule();
  }

  void Service(Instant now) override {
    attending_.swap(workspace_.streams_to_attend);
    for (Stream* stream : attending_) {
      if (stream->Attend(now)) Destroy(*stream);
    }
    attending_.clear();
    std::erase_if(workspace_.accounts_to_report,
                  [this](auto& account) { return TryReport(*account); });
    wants_service_ =
        !workspace_.streams_to_attend.empty() || !workspace_.accounts_to_report.empty();
  }

  bool HasUnfinishedRequests() const override { return workspace_.unfinished_requests != 0; }

  void Abandon(const absl::Status& reason) override {
    ForEachStream([&reason](Stream& stream) { stream.Abandon(reason); });
  }

 private:
  static Stream* Find(const Streams& streams, const link::Peer& peer, link::Token token) {
    const auto found = streams.find(token);
    return found != streams.end() && &found->second->peer() == &peer ? found->second.get()
                                                                     : nullptr;
  }

  const std::shared_ptr<Account>& AccountWith(link::Peer& peer) {
    std::shared_ptr<Account>& account = accounts_[peer.id];
    if (account == nullptr) account = std::make_shared<Account>(peer);
    return account;
  }

  // A report that waits costs nothing and grows no longer, as each count replaces the last.
  bool TryReport(Account& account) {
    if (!account.peer->loss && account.peer->channel.overloaded()) return false;
    grants_.clear();
    for (Receiver* receiver : account.unreported) {
      if (const auto grant = receiver->ReportPosted()) grants_.push_back(*grant);
    }
    for (std::span<const Grant> rest = grants_; !rest.empty();) {
      const auto batch = rest.first(std::min(rest.size(), kGrantsPerRecord));
      workspace_.facilities.link.Send(*account.peer,
                                      {.type = RecordType::kPosted, .body = std::as_bytes(batch)});
      rest = rest.subspan(batch.size());
    }
    account.unreported.clear();
    account.receives_until_report = workspace_.receives_per_report;
    account.report_due = false;
    return true;
  }

  template <typename Visitor>
  void ForEachStream(Visitor visit) {
    for (const Streams* streams : {&senders_, &receivers_}) {
      for (const auto& [token, stream] : *streams) visit(*stream);
    }
  }

  void Destroy(Stream& stream) {
    if (stream.direction() == Comm::Direction::kSend) {
      senders_.erase(stream.token());
    } else {
      prefixes_.erase(stream.tag_prefix());
      receivers_.erase(stream.token());
    }
  }

  const uint64_t prefix_mask_;
  Terms terms_;
  Workspace workspace_;
  absl::flat_hash_map<link::EndpointId, std::shared_ptr<Account>> accounts_;
  absl::flat_hash_set<uint64_t> prefixes_;
  Streams senders_;
  Streams receivers_;
  // Only keep their capacity from one service to the next.
  std::vector<Stream*> attending_;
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
