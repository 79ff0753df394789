#include "protocols/sendrecv/sendrecv.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "protocols/base/comm_table.h"
#include "protocols/sendrecv/receiver.h"
#include "protocols/sendrecv/sender.h"

namespace weft::sendrecv {
namespace {

using control::RecordType;

constexpr size_t kPostedCountsPerRecord =
    control::MaxBodySize(control::kMinPacketSize) / sizeof(PostedCount);

ConnParams LocalConnParams(const WorkerResources& resources) {
  const Settings& settings = resources.settings;
  const fabric::ProviderProfile& profile = resources.rails.profile();
  const uint64_t count = std::min<uint64_t>(
      {settings.unexpected_max_count, profile.max_unexpected_count, control::kMaxCredits});
  const uint64_t size =
      std::min<uint64_t>({settings.unexpected_max_size, profile.max_unexpected_size,
                          resources.mr_table.max_message_size()});
  return {0, static_cast<uint32_t>(count), static_cast<uint32_t>(size)};
}

// Owns one worker's comms, dispatches records to them, and runs their deferred work.
class SendrecvProtocol final : public MessageProtocol {
 public:
  SendrecvProtocol(const WorkerResources& resources, ConnParams conn_params,
                   Freelist<TaggedRequest> request_pool, std::shared_ptr<DiscardBuffer> discard)
      : MessageProtocol(resources),
        prefix_mask_((UINT64_MAX >> (64 - resources.rails.first().nic().tag_bits)) &
                     ~kSequenceMask),
        conn_params_(conn_params),
        shared_(resources, conn_params, std::move(request_pool), std::move(discard)) {}

  AcceptReply OpenReceiver(control::Peer& peer, control::ConnId conn_id,
                           control::Features) override {
    // Derived from the random connection id, so that a stale or stray message matches nothing.
    conn_params_.tag_prefix = static_cast<uint64_t>(conn_id) & prefix_mask_;
    while (!shared_.tag_prefixes.insert(conn_params_.tag_prefix).second) {
      conn_params_.tag_prefix = (conn_params_.tag_prefix + kSequenceMask + 1) & prefix_mask_;
    }
    auto receiver =
        std::make_unique<Receiver>(shared_, PeerStateFor(peer), conn_id, conn_params_.tag_prefix);
    return {comms_.receivers.Add(std::move(receiver)), BytesOf(conn_params_)};
  }

  absl::StatusOr<Comm*> OpenSender(control::Peer& peer, control::ConnId conn_id, control::Features,
                                   std::span<const std::byte> body) override {
    const std::optional<ConnParams> conn_params = ReadPod<ConnParams>(body);
    if (!conn_params || (conn_params->tag_prefix & ~prefix_mask_) != 0 ||
        conn_params->credits > control::kMaxCredits || comms_.senders.contains(conn_id)) {
      return handshake::MalformedReplyError();
    }
    return &comms_.senders.Add(
        std::make_unique<Sender>(shared_, PeerStateFor(peer), conn_id, *conn_params));
  }

  void OnRecord(control::Peer& peer, const control::Record& record) override {
    if (handshake::IsHandshake(record.type)) return connections().OnRecord(peer, record);
    if (record.type == RecordType::kRecvPosted) {
      auto body = record.body;
      while (const auto posted_count = ReadPod<PostedCount>(body)) {
        if (Sender* sender = comms_.senders.Find(peer, posted_count->conn_id)) {
          sender->OnPostedCount(posted_count->receives_posted);
        }
      }
    } else if (record.type == RecordType::kRecvSizes || record.type == RecordType::kRecvClose) {
      if (Sender* sender = comms_.senders.Find(peer, record.conn_id)) sender->OnRecord(record);
    } else if (Receiver* receiver = comms_.receivers.Find(peer, record.conn_id)) {
      receiver->OnRecord(record);
    }
  }

  void OnPeerLost(control::Peer& peer) override { peer_states_.erase(peer.id); }

  void RunDeferred(Instant now) override {
    comms_.RunDeferred(shared_.deferred_comms, now);
    shared_.deferred_reports.RunAll([this](std::shared_ptr<PeerState> peer_state) {
      if (!TryReport(*peer_state)) shared_.deferred_reports.Add(std::move(peer_state));
    });
  }

  bool HasUnfinishedRequests() const override { return shared_.unfinished_requests != 0; }

  void CancelReceives() override {
    for (Receiver* receiver : comms_.receivers.SortedById()) receiver->CancelPosted();
  }

  void OnEndpointsClosed(const absl::Status& reason) override {
    for (Sender* sender : comms_.senders.SortedById()) sender->OnEndpointsClosed(reason);
    for (Receiver* receiver : comms_.receivers.SortedById()) receiver->OnEndpointsClosed(reason);
  }

 private:
  const std::shared_ptr<PeerState>& PeerStateFor(control::Peer& peer) {
    std::shared_ptr<PeerState>& peer_state = peer_states_[peer.id];
    if (peer_state == nullptr) peer_state = std::make_shared<PeerState>(peer);
    return peer_state;
  }

  // Returns false while the channel is backlogged. A delayed report does not grow, as its counts
  // are cumulative.
  bool TryReport(PeerState& peer_state) {
    if (!peer_state.peer->failure() && peer_state.peer->channel.backlog_exceeds_packet())
      return false;
    posted_counts_.clear();
    while (!peer_state.unreported.empty()) {
      if (const auto posted_count = peer_state.unreported.Pop()->ReportPosted())
        posted_counts_.push_back(*posted_count);
    }
    for (std::span<const PostedCount> rest = posted_counts_; !rest.empty();) {
      const auto batch = rest.first(std::min(rest.size(), kPostedCountsPerRecord));
      shared_.resources.control_plane.sender().Send(
          *peer_state.peer, {.type = RecordType::kRecvPosted, .body = std::as_bytes(batch)});
      rest = rest.subspan(batch.size());
    }
    peer_state.receives_until_report = shared_.receives_per_report;
    peer_state.report_scheduled = false;
    return true;
  }

  const uint64_t prefix_mask_;
  ConnParams conn_params_;
  SharedState shared_;
  absl::flat_hash_map<control::WorkerId, std::shared_ptr<PeerState>> peer_states_;
  Comms<Sender, Receiver> comms_;
  // Scratch space for TryReport, kept to avoid allocations.
  std::vector<PostedCount> posted_counts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MessageProtocol>> Create(const WorkerResources& resources) {
  WEFT_ASSIGN_OR_RETURN(auto request_pool,
                        Freelist<TaggedRequest>::Create({.initial = 256, .step = 256}));
  const ConnParams conn_params = LocalConnParams(resources);
  WEFT_ASSIGN_OR_RETURN(auto discard,
                        DiscardBuffer::Create(resources.rails.first().data().registrar(),
                                              conn_params.max_unexpected_size));
  return std::make_unique<SendrecvProtocol>(resources, conn_params, std::move(request_pool),
                                            std::move(discard));
}

ProtocolSpec Spec() {
  return {.params = {control::ProtocolId::kSendrecv, 1},
          .max_rails = 1,
          .endpoints = fabric::Rail::Endpoints::kOne,
          .packet_size = control::kMinPacketSize,
          .send_access = FI_SEND | FI_RECV,
          .receive_access = FI_SEND | FI_RECV};
}

}  // namespace weft::sendrecv
