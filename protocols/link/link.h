#pragma once

#include <array>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/freelist.h"
#include "fabric/endpoint.h"
#include "protocols/link/peer.h"

namespace weft::link {

// One endpoint's peers, and the control records to and from them. It uses untagged messages and its
// own buffers, so no amount of unmatched data can crowd it out. Not thread-safe. The endpoint must
// be shut before the link is destroyed.
class Link : Pinned {
 public:
  class Client {
   public:
    virtual void OnRecord(Peer& peer, const Record& record) = 0;
    // Called once per peer, with its `loss` set.
    virtual void OnPeerLost(Peer& peer) = 0;

   protected:
    ~Client() = default;
  };

  static absl::StatusOr<std::unique_ptr<Link>> Create(fabric::Endpoint& endpoint, Log& log);
  ~Link();

  // Begins to receive.
  void Start(Client& client);

  EndpointId id() const { return id_; }
  absl::StatusOr<std::shared_ptr<Peer>> Meet(EndpointId id, const fabric::Address& address);

  // Queues a record for the next Flush. One for a lost peer is dropped.
  void Send(Peer& peer, const Record& record);
  // Gives up on a peer for good. The first cause stands.
  const Loss& Lose(Peer& peer, const absl::Status& cause);

  bool wants_flush() const { return !unflushed_.empty() || !unposted_.empty(); }
  void Flush(Instant now);

  // Starts a round with each peer that has been sent data since its last one.
  void SeekConfirmations(Instant now);
  // Since when `peer` has owed an echo, and the latest such time among all peers.
  static std::optional<Instant> AwaitingConfirmationSince(const Peer& peer);
  std::optional<Instant> LatestAwaitedConfirmation() const;

  // Tells every peer that this endpoint is closing. No record follows that one.
  void SayGoodbye();
  // Whether the provider has taken and finished every record.
  bool drained() const;

 private:
  struct Packet : fabric::Operation {
    Packet(Handler on_completion, Link& owner) : Operation(on_completion), link(owner) {}

    Link& link;
    std::shared_ptr<Peer> addressee;
    alignas(8) std::array<std::byte, kPacketSize> bytes;
  };
  using PacketPool = Freelist<Packet>;

  Link(fabric::Endpoint& endpoint, Log& log, PacketPool pool);

  static void OnSent(fabric::Operation& operation, size_t, const fabric::OperationError* error);
  static void OnReceived(fabric::Operation& operation, size_t length,
                         const fabric::OperationError* error);

  void PostReceive(Packet& packet);
  // False if the bytes are not a packet for this endpoint.
  bool Unpack(std::span<const std::byte> bytes);
  std::shared_ptr<Peer> SenderOf(const PacketHeader& header, const Introduction* introduction);
  void Dispatch(Peer& peer, const Record& record);
  void ScheduleFlush(Peer& peer);
  // False if a packet is still due.
  bool FlushTo(Peer& peer, Instant now);
  std::span<std::byte> Pack(const Peer& peer, const Channel::Packet& content, Packet& packet) const;
  const Loss& MarkLost(Peer& peer, absl::Status status);

  fabric::Endpoint& endpoint_;
  Log& log_;
  Client* client_ = nullptr;
  bool said_goodbye_ = false;
  const EndpointId id_;
  const Introduction introduction_;

  PacketPool pool_;
  std::vector<PacketPool::Handle> receives_;
  std::vector<Packet*> unposted_;
  std::vector<PacketPool::Handle> sends_;

  // A peer that was lost without a goodbye stays, as a new channel to it would be out of step.
  absl::flat_hash_map<EndpointId, std::shared_ptr<Peer>> peers_;
  std::vector<std::shared_ptr<Peer>> unflushed_;
};

}  // namespace weft::link
